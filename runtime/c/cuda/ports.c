#include "ports.h"

/* What a 128-bit access needs, and what CUDA's guide asks for a swizzled tensor map. */
enum { VECTOR_ALIGNMENT = 16, SWIZZLE_ALIGNMENT = 128 };

/* With unified addressing, the driver itself tells host pointers from device pointers. */
static model_status copy(void *stream, uintptr_t to, uintptr_t from, int64_t bytes) {
  return LC_CALL(MemcpyAsync, to, from, bytes, stream);
}

static lc_staging staging_of(const lc_launcher *launcher, void *stream) {
  return (lc_staging){launcher->arena + lc_model.staging_offset, copy, stream};
}

static cu_pointer staged(const lc_launcher *launcher, const lc_port *port) {
  return launcher->arena + lc_model.staging_offset + port->staged;
}

void lc_stage_all(const lc_launcher *launcher, const lc_entry *entry) {
  cu_pointer *address = launcher->ports;
  for (int i = 0; i < entry->input_count; i++) *address++ = staged(launcher, &entry->inputs[i]);
  for (int i = 0; i < entry->output_count; i++) *address++ = staged(launcher, &entry->outputs[i]);
}

/* Managed memory may lie anywhere, and is copied sooner than it faults in. Memory from a pool or a
 * mapping belongs to no context. An address may be freed and used again, so nothing is remembered. */
static model_status is_local(const lc_device *device, cu_pointer address, int *result) {
  int attributes[] = {CU_POINTER_MEMORY_TYPE, CU_POINTER_IS_MANAGED, CU_POINTER_DEVICE_ORDINAL,
                      CU_POINTER_CONTEXT};
  int type = 0, is_managed = 0, ordinal = 0;
  cu_handle owner = NULL;
  void *values[] = {&type, &is_managed, &ordinal, &owner};
  LC_TRY(PointerGetAttributes, sizeof values / sizeof *values, attributes, values, address);
  *result = type == CU_MEMORY_TYPE_DEVICE && !is_managed && ordinal == device->ordinal &&
            (!owner || owner == device->primary);
  return MODEL_OK;
}

/* Sets `address` to the piece's place in the caller's tensor, if kernels can use it there. */
static model_status try_in_place(const lc_launcher *launcher, const lc_piece *piece,
                                 const lc_port *port, const void *tensor, cu_pointer *address) {
  cu_pointer place = (uintptr_t)lc_in_place(piece, port, tensor);
  int alignment = lc_model.needs_hopper ? SWIZZLE_ALIGNMENT : VECTOR_ALIGNMENT, is_usable;
  if (!port->bytes || !place || place % alignment) return MODEL_OK;
  LC_CHECKED(is_local(launcher->device, place, &is_usable));
  if (is_usable) *address = place;
  return MODEL_OK;
}

static int overlaps_an_input(const lc_launcher *launcher, const lc_entry *entry, cu_pointer start,
                             int64_t bytes) {
  for (int i = 0; i < entry->input_count; i++) {
    cu_pointer input = launcher->ports[i];
    if (input < start + bytes && start < input + entry->inputs[i].bytes) return 1;
  }
  return 0;
}

model_status lc_open_ports(const lc_launcher *launcher, const lc_piece *piece,
                           const void *const *inputs, void *const *outputs, void *stream) {
  const lc_entry *entry = piece->entry;
  const lc_staging staging = staging_of(launcher, stream);
  cu_pointer *address = launcher->ports;
  lc_stage_all(launcher, entry);
  for (int i = 0; i < entry->input_count; i++, address++) {
    const lc_port *port = &entry->inputs[i];
    LC_CHECKED(try_in_place(launcher, piece, port, inputs[i], address));
    if (*address == staged(launcher, port)) LC_CHECKED(lc_stage(&staging, piece, port, inputs[i]));
  }
  for (int i = 0; i < entry->output_count; i++, address++) {
    const lc_port *port = &entry->outputs[i];
    LC_CHECKED(try_in_place(launcher, piece, port, outputs[i], address));
    if (overlaps_an_input(launcher, entry, *address, port->bytes)) *address = staged(launcher, port);
  }
  return MODEL_OK;
}

model_status lc_close_ports(const lc_launcher *launcher, const lc_piece *piece,
                            void *const *outputs, void *stream) {
  const lc_entry *entry = piece->entry;
  const lc_staging staging = staging_of(launcher, stream);
  for (int i = 0; i < entry->output_count; i++) {
    const lc_port *port = &entry->outputs[i];
    if (launcher->ports[entry->input_count + i] == staged(launcher, port))
      LC_CHECKED(lc_unstage(&staging, piece, port, outputs[i]));
  }
  return MODEL_OK;
}
