/* The exported functions: a context's life, and its runs on a stream. */
#include <stdlib.h>

#include "graph_cache.h"
#include "laps.h"
#include "ports.h"
#include "shapes.h"

struct model_context {
  lc_run run;
  lc_launcher launcher;
  cu_handle finished; /* the end of the latest run, on whichever stream it was */
  cu_handle transfers; /* a stream for the state, so that a transfer need not wait for a run */
  int32_t fault;
  void *current;         /* the stream of the present run */
  lc_lap *laps;          /* NULL unless runs are timed */
  lc_graph_cache *cache; /* for entry points with run-time sizes */
  lc_graph graphs[];     /* for the others, one each */
};

static lc_steps steps_of(const lc_entry *entry, int32_t first, int32_t count) {
  return (lc_steps){&lc_model.steps[entry->first_step + first], count};
}

static model_status clear(model_context *context, int64_t offset, int64_t bytes) {
  LC_TRY(MemsetD32Async, context->launcher.arena + offset, 0, bytes / 4, context->launcher.stream);
  return LC_CALL(StreamSynchronize, context->launcher.stream);
}

static model_status prepare(model_context *context) {
  lc_launcher *launcher = &context->launcher;
  LC_TRY(MemAlloc, &launcher->arena, lc_model.arena_bytes);
  LC_TRY(StreamCreate, &launcher->stream, CU_STREAM_NON_BLOCKING);
  if (lc_library.state_bytes) LC_TRY(StreamCreate, &context->transfers, CU_STREAM_NON_BLOCKING);
  LC_TRY(EventCreate, &context->finished, CU_EVENT_DISABLE_TIMING);
  for (int i = 0; i < lc_library.entry_count; i++) {
    const lc_entry *entry = &lc_library.entries[i];
    if (entry->drive) continue;
    lc_stage_all(launcher, entry);
    LC_CHECKED(lc_graph_record(&context->graphs[i], launcher, steps_of(entry, 0, entry->step_count)));
  }
  /* Kept caches start empty. */
  int64_t zeros = lc_library.is_sized ? lc_model.state_offset : lc_model.counters_offset;
  return clear(context, zeros, lc_model.arena_bytes - zeros);
}

/* All that runs need of the host's memory is taken here. False if there is none. */
static int allocate(model_context *context) {
  if (!lc_run_create(&context->run, context)) return 0;
  if (!lc_launcher_create(&context->launcher, &context->run)) return 0;
  for (int i = 0; i < lc_library.entry_count; i++) {
    const lc_entry *entry = &lc_library.entries[i];
    if (!entry->drive && !lc_graph_create(&context->graphs[i], entry->step_count)) return 0;
  }
  return !lc_library.is_sized || (context->cache = lc_graph_cache_create());
}

model_status model_create(const model_options *options, model_context **result) {
  lc_last_failure.text[0] = 0;
  model_status status = lc_check_create(options, result);
  if (status != MODEL_OK) return status;
  model_context *context = calloc(1, sizeof *context + lc_library.entry_count * sizeof(lc_graph));
  if (!context) return MODEL_OUT_OF_MEMORY;

  if (!allocate(context)) status = MODEL_OUT_OF_MEMORY;
  else status = lc_device_acquire(options ? options->device : 0, &context->launcher.device);
  if (status == MODEL_OK && (status = lc_device_enter(context->launcher.device)) == MODEL_OK) {
    status = prepare(context);
    lc_device_leave();
  }
  if (status == MODEL_OK) *result = context;
  else model_destroy(context);
  return status;
}

lc_run *lc_run_of(model_context *context) { return &context->run; }

model_status lc_run_steps(lc_run *run, int32_t first, int32_t count) {
  model_context *context = run->context;
  const lc_entry *entry = run->entry;
  const lc_launcher *launcher = &context->launcher;
  const lc_steps steps = steps_of(entry, first, count);
  if (context->laps && entry->number == run->chosen->number) {
    int may_repeat = count == entry->step_count && !lc_library.state_bytes;
    return lc_time(launcher, steps, context->laps + first, may_repeat, context->current);
  }
  if (entry->drive) return lc_launch_cached(context->cache, launcher, steps, context->current);
  return lc_graph_launch(&context->graphs[entry->number], launcher, context->current);
}

/* Waits for the stream, and tells of a bad index. */
static model_status take_fault(model_context *context, void *stream) {
  LC_TRY(MemcpyAsync, (uintptr_t)&context->fault, context->launcher.arena + lc_model.fault_offset,
         sizeof context->fault, stream);
  LC_TRY(StreamSynchronize, stream);
  if (!context->fault) return MODEL_OK;
  LC_CHECKED(clear(context, lc_model.fault_offset, sizeof context->fault));
  return MODEL_BAD_INDEX;
}

static cu_pointer address_of(const lc_launcher *launcher, lc_space space, int64_t offset) {
  switch (space) {
    case LC_INPUT: return launcher->ports[offset];
    case LC_OUTPUT: return launcher->ports[launcher->run->entry->input_count + offset];
    case LC_STATE: return launcher->arena + lc_model.state_offset + offset;
    default: return launcher->arena + offset;
  }
}

model_status lc_read_count(lc_run *run, lc_space space, int64_t offset, int64_t *count) {
  model_context *context = run->context;
  cu_pointer address = address_of(&context->launcher, space, offset);
  LC_TRY(MemcpyAsync, (uintptr_t)count, address, sizeof *count, context->current);
  if (lc_model.fault_offset < 0) return LC_CALL(StreamSynchronize, context->current);
  return take_fault(context, context->current); /* a loop that meets a bad index might never end */
}

static model_status put_on_stream(model_context *context, const lc_piece *piece,
                                  const void *const *inputs, void *const *outputs, void *stream) {
  context->current = stream;
  LC_CHECKED(lc_open_ports(&context->launcher, piece, inputs, outputs, stream));
  LC_CHECKED(lc_drive(&context->run, piece->entry));
  return lc_close_ports(&context->launcher, piece, outputs, stream);
}

model_status lc_enqueue_piece(model_context *context, const lc_piece *piece,
                              const void *const *inputs, void *const *outputs, void *stream) {
  model_status status = lc_device_enter(context->launcher.device);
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
  return lc_model.fault_offset < 0 ? MODEL_OK : take_fault(context, context->launcher.stream);
}

model_status model_wait(model_context *context) {
  model_status status = context ? lc_device_enter(context->launcher.device) : MODEL_BAD_ARGUMENT;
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

void *lc_own_stream(model_context *context) { return context->launcher.stream; }

uintptr_t model_state_address(model_context *context) {
  return context->launcher.arena + lc_model.state_offset;
}

model_status model_transfer(model_context *context, int64_t offset, void *host, int64_t bytes,
                            int32_t into_state) {
  model_status status = lc_device_enter(context->launcher.device);
  if (status != MODEL_OK) return status;
  uintptr_t state = model_state_address(context) + offset, own = (uintptr_t)host;
  status = LC_CALL(MemcpyAsync, into_state ? state : own, into_state ? own : state, bytes,
                   context->transfers);
  if (status == MODEL_OK) status = LC_CALL(StreamSynchronize, context->transfers);
  lc_device_leave();
  return status;
}

/* For layoutc's own tools, and so not in the header. Later runs take that `entry`, or with -1 are as
 * usual. With an entry and `laps`, one for each of its steps, they are timed. */
void model_instrument(model_context *context, int32_t entry, lc_lap *laps) {
  context->run.chosen = entry < 0 ? NULL : &lc_library.entries[entry];
  context->run.planned = NULL;
  context->laps = entry < 0 ? NULL : laps;
}

void model_destroy(model_context *context) {
  if (!context) return;
  if (context->launcher.device && lc_device_try_enter(context->launcher.device)) {
    if (context->finished) cu.EventSynchronize(context->finished);
    for (int i = 0; i < lc_library.entry_count; i++) lc_graph_clear(&context->graphs[i]);
    if (context->cache) lc_graph_cache_clear(context->cache);
    if (context->finished) cu.EventDestroy(context->finished);
    if (context->launcher.stream) cu.StreamDestroy(context->launcher.stream);
    if (context->transfers) cu.StreamDestroy(context->transfers);
    if (context->launcher.arena) cu.MemFree(context->launcher.arena);
    lc_device_leave();
  }
  if (context->launcher.device) lc_device_release(context->launcher.device);
  for (int i = 0; i < lc_library.entry_count; i++) lc_graph_destroy(&context->graphs[i]);
  lc_graph_cache_destroy(context->cache);
  lc_launcher_destroy(&context->launcher);
  lc_run_destroy(&context->run);
  free(context);
}
