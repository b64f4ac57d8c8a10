// The driver's encoders of tensor maps, with the limits that its manual gives.
#include "tensor_map.h"

#include <cstring>

#include "calls.h"

namespace {

// The driver's own numbers.
enum DataType { UINT8, UINT16, UINT32, INT32, UINT64, INT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16, FLOAT32_FTZ, TFLOAT32 };
constexpr uint8_t ELEMENT_BYTES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4};

struct Tensor {
  unsigned type, rank;
  uint64_t address;
  const uint64_t *extents, *strides;
  const uint32_t *steps;
};

struct Options {
  unsigned interleave, swizzle, promotion, fill;
};

int64_t within(const char *what, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most)
    fail(INVALID_VALUE, "a tensor map's ", what, " is ", value, ", and must be from ", least, " to ", most);
  return value;
}

void require_multiple(const char *what, uint64_t value, int unit) {
  if (value % unit) fail(INVALID_VALUE, "a tensor map's ", what, " must be a multiple of ", unit, " bytes");
}

TensorMap described(const Tensor &tensor, const Options &options, int least_rank) {
  state.context();
  if (state.settings.capability < 90) fail(INVALID_VALUE, "tensor maps need sm_90");
  if (options.interleave || options.fill || tensor.type > TFLOAT32 || tensor.type == FLOAT32_FTZ)
    fail(INVALID_VALUE, "the stand-in knows no interleaved, NaN-filled, flushed or packed tensor map");
  within("L2 promotion", options.promotion, 0, 3);
  require_multiple("global address", tensor.address, 16);

  TensorMap map{};
  map.address = tensor.address, map.quirks = 1 << 21, map.seal = TensorMap::SEAL;
  map.rank = within("rank", tensor.rank, least_rank, TensorMap::MAX_RANK);
  map.element_bytes = ELEMENT_BYTES[tensor.type], map.rounds_to_tf32 = tensor.type == TFLOAT32;
  map.span = 16 << within("swizzle", options.swizzle, 0, 3);
  for (int axis = 0; axis < map.rank; axis++) {
    map.extents[axis] = within("extent", tensor.extents[axis], 1, 1ll << 32);
    map.steps[axis] = within("element stride", tensor.steps[axis], 1, 8);
  }
  // The manual has each stride span the dimensions before it. CUTLASS and Triton pass any order.
  for (int axis = 0; axis + 1 < map.rank; axis++) {
    map.strides[axis] = within("stride", tensor.strides[axis], 0, (1ll << 40) - 1);
    require_multiple("stride", map.strides[axis], 16);
  }
  return map;
}

void publish(const TensorMap &map, void *target) {
  require_multiple("own address", uintptr_t(target), 64);
  require_multiple("inner box", map.row_bytes(), 16);
  if (map.span > 16) within("swizzled inner box, in bytes,", map.row_bytes(), 16, map.span);
  memcpy(target, &map, sizeof map);
}

}  // namespace

CALL(cuTensorMapEncodeTiled, (void *target, unsigned type, unsigned rank, uint64_t address,
                              const uint64_t *extents, const uint64_t *strides, const uint32_t *box,
                              const uint32_t *steps, unsigned interleave, unsigned swizzle,
                              unsigned promotion, unsigned fill), {
  TensorMap map = described({type, rank, address, extents, strides, steps}, {interleave, swizzle, promotion, fill}, 1);
  for (unsigned axis = 0; axis < rank; axis++) map.box[axis] = within("box", box[axis], 1, 256);
  publish(map, target);
})

// The manual lists the corners as {D, H, W}, but CUTLASS passes W first.
CALL(cuTensorMapEncodeIm2col, (void *target, unsigned type, unsigned rank, uint64_t address,
                               const uint64_t *extents, const uint64_t *strides, const int *lower,
                               const int *upper, unsigned channels, unsigned pixels,
                               const uint32_t *steps, unsigned interleave, unsigned swizzle,
                               unsigned promotion, unsigned fill), {
  TensorMap map = described({type, rank, address, extents, strides, steps}, {interleave, swizzle, promotion, fill}, 3);
  map.is_im2col = true;
  map.box[0] = within("number of channels", channels, 1, 256);
  map.box[1] = within("number of pixels", pixels, 1, 1024);
  int limit = 1 << (im2col_bits(rank) - 1);
  for (unsigned axis = 0; axis + 2 < rank; axis++) {
    map.lower[axis] = within("lower corner", lower[axis], -limit, limit - 1);
    map.upper[axis] = within("upper corner", upper[axis], -limit, limit - 1);
    if (int64_t(extents[axis + 1]) + upper[axis] <= lower[axis])
      fail(INVALID_VALUE, "a tensor map's corners bound no pixel");
  }
  publish(map, target);
})
