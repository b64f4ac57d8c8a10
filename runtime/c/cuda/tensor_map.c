#include "tensor_map.h"

enum { NO_INTERLEAVE = 0, L2_PROMOTION_128_BYTES = 2, FILL_WITH_ZEROS = 0 };

/* Drivers up to 13.1 set a bit that holds only for tensors of 128 KiB or more. CUTLASS and Triton
 * clear it too. */
static void correct_small_tensor(cu_tensor_map *encoded, uint64_t bytes, int driver_version) {
  if (driver_version <= 13010 && bytes < 128 << 10) encoded->words[1] &= ~(UINT64_C(1) << 21);
}

model_status lc_encode(const lc_launcher *launcher, const lc_tensor_map *map, cu_pointer tensor,
                       cu_tensor_map *encoded) {
  const lc_run *run = launcher->run;
  uint64_t dims[LC_MAP_RANK], strides[LC_MAP_RANK] = {(uint64_t)map->item_bytes};
  uint64_t bytes = map->item_bytes;
  *encoded = (cu_tensor_map){0};
  for (int axis = 0; axis < map->rank; axis++) {
    if (!(dims[axis] = lc_value_of(run, map->dims[axis]))) return MODEL_OK;
    if (axis) strides[axis] = lc_value_of(run, map->strides[axis - 1]);
    bytes += (dims[axis] - 1) * strides[axis];
  }

  cu_pointer start = tensor + lc_value_of(run, map->offset);
  if (map->is_im2col) {
    int lower[LC_MAP_RANK - 2], upper[LC_MAP_RANK - 2];
    for (int axis = 0; axis < map->rank - 2; axis++) {
      lower[axis] = lc_value_of(run, map->lower[axis]);
      upper[axis] = lc_value_of(run, map->upper[axis]);
    }
    LC_TRY(TensorMapEncodeIm2col, encoded, map->dtype, map->rank, start, dims, strides + 1, lower,
           upper, map->box[0], map->box[1], map->element_strides, NO_INTERLEAVE, map->swizzle,
           L2_PROMOTION_128_BYTES, FILL_WITH_ZEROS);
  } else {
    LC_TRY(TensorMapEncodeTiled, encoded, map->dtype, map->rank, start, dims, strides + 1, map->box,
           map->element_strides, NO_INTERLEAVE, map->swizzle, L2_PROMOTION_128_BYTES,
           FILL_WITH_ZEROS);
  }
  correct_small_tensor(encoded, bytes, launcher->device->driver_version);
  return MODEL_OK;
}
