/* The exported functions: a context's life, and its runs on a stream. */
#include <stdlib.h>

#include "graph_cache.h"
#include "pieces.h"
#include "shapes.h"

struct model_context {
  lc_device *device;
  cu_pointer arena;
  cu_handle stream;
  cu_handle finished; /* the end of the latest run, on whichever stream it was */
  int32_t fault;
  lc_run run;
  void *current;         /* the stream of the present run */
  lc_graph_cache *cache; /* for entry points with run-time sizes */
  cu_handle graphs[];    /* for the others, one each */
};

static lc_launcher launcher_of(model_context *context) {
  return (lc_launcher){&context->run, context->device, context->arena, context->stream};
}

static lc_steps steps_of(const lc_entry *entry, int32_t first, int32_t count) {
  return (lc_steps){&lc_model.steps[entry->first_step + first], count};
}

static model_status clear(model_context *context, int64_t offset, int64_t bytes) {
  LC_TRY(MemsetD32Async, context->arena + offset, 0, bytes / 4, context->stream);
  return LC_CALL(StreamSynchronize, context->stream);
}

static model_status clear_fault(model_context *context) {
  return clear(context, lc_model.fault_offset, sizeof context->fault);
}

static model_status prepare(model_context *context) {
  LC_TRY(MemAlloc, &context->arena, lc_model.arena_bytes);
  LC_TRY(StreamCreate, &context->stream, CU_STREAM_NON_BLOCKING);
  LC_TRY(EventCreate, &context->finished, CU_EVENT_DISABLE_TIMING);
  const lc_launcher launcher = launcher_of(context);
  for (int i = 0; i < lc_library.entry_count; i++) {
    const lc_entry *entry = &lc_library.entries[i];
    if (!entry->drive)
      LC_CHECKED(lc_record(&launcher, steps_of(entry, 0, entry->step_count), &context->graphs[i]));
  }
  if (lc_library.is_sized && lc_library.state_bytes) /* kept caches start empty */
    LC_CHECKED(clear(context, lc_model.state_offset, lc_library.state_bytes));
  return lc_model.fault_offset >= 0 ? clear_fault(context) : MODEL_OK;
}

model_status model_create(const model_options *options, model_context **result) {
  lc_last_failure.text[0] = 0;
  model_status status = lc_check_create(options, result);
  if (status != MODEL_OK) return status;
  model_context *context = calloc(1, sizeof *context + lc_library.entry_count * sizeof(cu_handle));
  if (!context) return MODEL_OUT_OF_MEMORY;

  context->cache = lc_graph_cache_create();
  if (!context->cache || !lc_run_create(&context->run, context)) status = MODEL_OUT_OF_MEMORY;
  else status = lc_device_acquire(options ? options->device : 0, &context->device);
  if (status == MODEL_OK && (status = lc_device_enter(context->device)) == MODEL_OK) {
    status = prepare(context);
    lc_device_leave();
  }
  if (status == MODEL_OK) *result = context;
  else model_destroy(context);
  return status;
}

/* With unified addressing, the driver itself tells host pointers from device pointers. */
static model_status copy(void *stream, uintptr_t to, uintptr_t from, int64_t bytes) {
  return LC_CALL(MemcpyAsync, to, from, bytes, stream);
}

lc_run *lc_run_of(model_context *context) { return &context->run; }

model_status lc_run_steps(lc_run *run, int32_t first, int32_t count) {
  model_context *context = run->context;
  const lc_entry *entry = run->entry;
  if (!entry->drive) return LC_CALL(GraphLaunch, context->graphs[entry->number], context->current);
  const lc_launcher launcher = launcher_of(context);
  return lc_launch_cached(context->cache, &launcher, steps_of(entry, first, count), context->current);
}

model_status lc_read_count(lc_run *run, lc_space space, int64_t offset, int64_t *count) {
  model_context *context = run->context;
  if (space == LC_STATE) offset += lc_model.state_offset;
  else if (space != LC_ARENA)
    offset = lc_model.staging_offset +
             (space == LC_INPUT ? run->entry->inputs : run->entry->outputs)[offset].staged;
  LC_TRY(MemcpyAsync, (uintptr_t)count, context->arena + offset, sizeof *count, context->current);
  if (lc_model.fault_offset < 0) return LC_CALL(StreamSynchronize, context->current);

  /* A loop that meets a bad index might never end. */
  LC_TRY(MemcpyAsync, (uintptr_t)&context->fault, context->arena + lc_model.fault_offset,
         sizeof context->fault, context->current);
  LC_TRY(StreamSynchronize, context->current);
  if (!context->fault) return MODEL_OK;
  LC_CHECKED(clear_fault(context));
  return MODEL_BAD_INDEX;
}

static model_status put_on_stream(model_context *context, const lc_piece *piece,
                                  const void *const *inputs, void *const *outputs, void *stream) {
  const lc_entry *entry = piece->entry;
  const lc_staging staging = {context->arena + lc_model.staging_offset, copy, stream};
  model_status status = MODEL_OK;
  for (int i = 0; i < entry->input_count && status == MODEL_OK; i++)
    status = lc_stage(&staging, piece, &entry->inputs[i], inputs[i]);
  context->current = stream;
  if (status == MODEL_OK) status = lc_drive(&context->run, entry);
  for (int i = 0; i < entry->output_count && status == MODEL_OK; i++)
    status = lc_unstage(&staging, piece, &entry->outputs[i], outputs[i]);
  return status;
}

model_status lc_enqueue_piece(model_context *context, const lc_piece *piece,
                              const void *const *inputs, void *const *outputs, void *stream) {
  model_status status = lc_device_enter(context->device);
  if (status != MODEL_OK) return status;

  /* There is one arena, so a run waits for the one before, even for what a failed one left. */
  status = LC_CALL(StreamWaitEvent, stream, context->finished, 0);
  if (status == MODEL_OK) {
    status = put_on_stream(context, piece, inputs, outputs, stream);
    int recorded = cu.EventRecord(context->finished, stream);
    if (status == MODEL_OK) status = lc_status_of("cuEventRecord", recorded);
  }
  lc_device_leave();
  return status;
}

static model_status finish(model_context *context) {
  LC_TRY(EventSynchronize, context->finished);
  if (lc_model.fault_offset < 0) return MODEL_OK;
  LC_TRY(MemcpyAsync, (uintptr_t)&context->fault, context->arena + lc_model.fault_offset,
         sizeof context->fault, context->stream);
  LC_TRY(StreamSynchronize, context->stream);
  if (!context->fault) return MODEL_OK;
  model_status status = clear_fault(context);
  return status == MODEL_OK ? MODEL_BAD_INDEX : status;
}

model_status model_wait(model_context *context) {
  model_status status = context ? lc_device_enter(context->device) : MODEL_BAD_ARGUMENT;
  if (status != MODEL_OK) return status;
  status = finish(context);
  lc_device_leave();
  return status;
}

/* It waits even after a failure, since the caller may then free. The first failure is told. */
model_status lc_wait_after(model_context *context, model_status enqueued) {
  if (enqueued == MODEL_OK) return model_wait(context);
  lc_failure first = lc_last_failure;
  model_wait(context);
  lc_last_failure = first;
  return enqueued;
}

void *lc_own_stream(model_context *context) { return context->stream; }

model_status model_transfer(model_context *context, int64_t offset, void *host, int64_t bytes,
                            int32_t into_state) {
  model_status status = lc_device_enter(context->device);
  if (status != MODEL_OK) return status;
  uintptr_t state = context->arena + lc_model.state_offset + offset, own = (uintptr_t)host;
  status = copy(context->stream, into_state ? state : own, into_state ? own : state, bytes);
  if (status == MODEL_OK) status = LC_CALL(StreamSynchronize, context->stream);
  lc_device_leave();
  return status;
}

void model_destroy(model_context *context) {
  if (!context) return;
  if (context->device && lc_device_try_enter(context->device)) {
    if (context->finished) cu.EventSynchronize(context->finished);
    for (int i = 0; i < lc_library.entry_count; i++)
      if (context->graphs[i]) cu.GraphExecDestroy(context->graphs[i]);
    lc_graph_cache_clear(context->cache);
    if (context->finished) cu.EventDestroy(context->finished);
    if (context->stream) cu.StreamDestroy(context->stream);
    if (context->arena) cu.MemFree(context->arena);
    lc_device_leave();
  }
  if (context->device) lc_device_release(context->device);
  lc_run_destroy(&context->run);
  free(context->cache);
  free(context);
}
