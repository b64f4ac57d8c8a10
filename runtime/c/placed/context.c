/* The exported functions: a context holds one for each device. */
#include <stdlib.h>

#include "pieces.h"
#include "scripts.h"
#include "shapes.h"

struct model_context {
  lc_run run;
  char *staging;
  model_context *parts[];
};

model_status model_create(const model_options *options, model_context **result) {
  lc_last_failure.text[0] = 0;
  model_status status = lc_check_create(options, result);
  if (status != MODEL_OK) return status;
  if (options && options->device) return MODEL_BAD_ARGUMENT; /* the placement names the GPUs */
  model_context *context = calloc(1, sizeof *context + lc_model.part_count * sizeof(void *));
  if (!context) return MODEL_OUT_OF_MEMORY;

  context->staging = malloc(lc_library.staging_bytes + 1);
  if (!lc_run_create(&context->run, context) || !context->staging) status = MODEL_OUT_OF_MEMORY;
  for (int i = 0; i < lc_model.part_count && status == MODEL_OK; i++) {
    const lc_part *part = &lc_model.parts[i];
    model_options own = {sizeof own, options ? options->threads : 0, LC_MAXIMUM(part->gpu, 0)};
    status = lc_noting_failure(i, part->create(&own, &context->parts[i]));
  }
  if (status == MODEL_OK) *result = context;
  else model_destroy(context);
  return status;
}

lc_run *lc_run_of(model_context *context) { return &context->run; }

model_status lc_enqueue_piece(model_context *context, const lc_piece *piece,
                              const void *const *inputs, void *const *outputs, void *stream) {
  (void)stream;
  const void *read[piece->entry->input_count + 1];
  void *written[piece->entry->output_count + 1];
  lc_open_on_host(context->staging, piece, inputs, outputs, read, written);
  LC_CHECKED(lc_follow_scripts(context->parts, piece->entry->number, read, written));
  lc_close_on_host(context->staging, piece, outputs);
  return MODEL_OK;
}

/* All steps are the parts', and all sizes are fixed. */
model_status lc_run_steps(lc_run *run, int32_t first, int32_t count) {
  (void)run, (void)first, (void)count;
  return MODEL_BAD_ARGUMENT;
}

/* A run has ended by the time that it is enqueued. */
model_status model_wait(model_context *context) { return context ? MODEL_OK : MODEL_BAD_ARGUMENT; }

model_status lc_wait_after(model_context *context, model_status enqueued) {
  (void)context;
  return enqueued;
}

void *lc_own_stream(model_context *context) {
  (void)context;
  return NULL;
}

model_status model_transfer(model_context *context, int64_t offset, void *host, int64_t bytes,
                            int32_t into_state) {
  int i = 0;
  while (i + 1 < lc_model.part_count && offset >= lc_model.parts[i].kept_bytes)
    offset -= lc_model.parts[i++].kept_bytes;
  lc_transfer *transfer = lc_model.parts[i].transfer;
  return lc_noting_failure(i, transfer(context->parts[i], offset, host, bytes, into_state));
}

/* The state lies in several memories. */
uintptr_t model_state_address(model_context *context) {
  (void)context;
  return 0;
}

void model_instrument(model_context *context) { (void)context; }

const char *model_driver_error(void) { return lc_last_failure.text; }

void model_destroy(model_context *context) {
  if (!context) return;
  for (int i = 0; i < lc_model.part_count; i++) lc_model.parts[i].destroy(context->parts[i]);
  lc_run_destroy(&context->run);
  free(context->staging);
  free(context);
}
