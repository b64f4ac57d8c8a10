/* The exported functions: a context's life, and one run through the steps. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpus.h"
#include "memory.h"
#include "pieces.h"
#include "pool.h"
#include "program.h"
#include "shapes.h"

enum { CLAIMS_PER_SHARE = 16, ROUNDS_PER_PHASE = 4 };

/* How many of a member's tasks are claimed, in each round of a phase: the work between two
 * barriers. Phases use the two sets in turn, so that one can be cleared while the other is in use. */
typedef struct {
  _Alignas(64) _Atomic int64_t claimed[2][ROUNDS_PER_PHASE];
} share;

struct model_context {
  lc_memory memory;
  lc_mapping mapping;
  char *staging;
  lc_run run;
  int32_t first, stop; /* the steps that the threads are to run */
  int threads;
  int32_t fault;
  pid_t process; /* of the latest run */
  int64_t *stamps; /* if not NULL, when each step began */
  lc_pool *pool; /* NULL with one thread */
  share shares[];
};

static void stamp(model_context *context, int64_t step) {
  if (context->stamps) context->stamps[step] = lc_nanoseconds();
}

/* Each member starts on its own stretch of the tasks, whose data is likely still in its cache
 * from the round before, and then helps the others with theirs. */
static void run_round(model_context *context, const lc_memory *memory, const lc_step *work,
                      int64_t round, int set, int slot, int member) {
  int threads = context->threads;
  int64_t tasks = lc_value_of(&context->run, work->tasks) / lc_value_of(&context->run, work->rounds);
  int64_t claim = tasks / (threads * CLAIMS_PER_SHARE) + 1;
  for (int turn = 0; turn < threads; turn++) {
    int owner = (member + turn) % threads;
    int64_t first = round * tasks + (tasks * owner + threads - 1) / threads;
    int64_t stop = round * tasks + (tasks * (owner + 1) + threads - 1) / threads;
    _Atomic int64_t *claimed = &context->shares[owner].claimed[set][slot];
    for (int64_t begin; (begin = first + atomic_fetch_add(claimed, claim)) < stop;)
      work->run(memory, begin, begin + claim < stop ? begin + claim : stop);
  }
}

static void clear_claims(model_context *context, int set, int member) {
  for (int slot = 0; slot < ROUNDS_PER_PHASE; slot++)
    atomic_store_explicit(&context->shares[member].claimed[set][slot], 0, memory_order_relaxed);
}

/* A step that needs nothing of the present phase joins it, unless steps are being timed. */
static void run_as_member(void *argument, int member) {
  model_context *context = argument;
  lc_memory memory = context->memory;
  memory.thread += member * lc_model.thread_bytes;
  const lc_step *steps = lc_model.steps + context->run.entry->first_step;
  int set = 0, slot = 0;
  int64_t ended = context->first; /* the steps before this one are known to have ended */
  for (int64_t step = context->first; step < context->stop; step++) {
    int64_t rounds = lc_value_of(&context->run, steps[step].rounds);
    if (!rounds && member == 0) stamp(context, step);
    for (int64_t round = 0; round < rounds; round++, slot++) {
      int waits = round > 0 || steps[step].last_needed >= ended || context->stamps;
      if (slot == ROUNDS_PER_PHASE || (slot > 0 && waits)) {
        lc_pool_barrier(context->pool);
        clear_claims(context, set, member);
        set = !set, slot = 0, ended = step;
      }
      if (member == 0 && round == 0) stamp(context, step);
      run_round(context, &memory, &steps[step], round, set, slot, member);
    }
  }
}

/* Only the pages that are used take memory, and most runs stage nothing. */
static int map_memory(model_context *context) {
  int64_t scratch = context->threads * lc_model.thread_bytes;
  context->mapping =
      lc_map(lc_info.arena_bytes + scratch + lc_library.state_bytes + lc_library.staging_bytes);
  if (!context->mapping.start) return 0;
  context->memory.values = context->run.values;
  context->memory.arena = context->mapping.start;
  context->memory.thread = context->memory.arena + lc_info.arena_bytes;
  context->memory.state = context->memory.thread + scratch;
  context->staging = context->memory.state + lc_library.state_bytes;
  return 1;
}

model_status model_create(const model_options *options, model_context **result) {
  model_status status = lc_check_create(options, result);
  if (status != MODEL_OK) return status;
  if (!lc_model.cpu_is_supported()) return MODEL_UNSUPPORTED_CPU;

  int threads = options && options->threads ? options->threads : lc_usable_cpus("");
  model_context *context;
  if (posix_memalign((void **)&context, 64, sizeof *context + threads * sizeof(share)))
    return MODEL_OUT_OF_MEMORY;
  *context = (model_context){.memory.fault = &context->fault, .threads = threads};
  context->memory.weights = lc_acquire_weights();

  if (!lc_run_create(&context->run, context) || !map_memory(context) || !context->memory.weights)
    status = MODEL_OUT_OF_MEMORY;
  else if (threads > 1 && !(context->pool = lc_pool_start(threads))) status = MODEL_NO_THREADS;
  if (status == MODEL_OK) *result = context;
  else model_destroy(context);
  return status;
}

lc_run *lc_run_of(model_context *context) { return &context->run; }

model_status lc_run_steps(lc_run *run, int32_t first, int32_t count) {
  model_context *context = run->context;
  context->first = first, context->stop = first + count;
  if (context->pool && lc_pool_is_alive(context->pool)) {
    memset(context->shares, 0, context->threads * sizeof(share));
    lc_pool_run(context->pool, run_as_member, context);
  } else {
    const lc_step *steps = lc_model.steps + run->entry->first_step;
    for (int step = first; step < context->stop; step++) {
      stamp(context, step);
      steps[step].run(&context->memory, 0, lc_value_of(run, steps[step].tasks));
    }
  }
  stamp(context, context->stop);
  if (context->stamps && run->entry->drive) { /* in a body, a step may run often, or never */
    int64_t *stamps = context->stamps, *totals = stamps + run->entry->step_count + 1;
    for (int step = first; step < context->stop; step++)
      totals[step] += stamps[step + 1] - stamps[step];
  }
  return MODEL_OK;
}

model_status lc_read_count(lc_run *run, lc_space space, int64_t offset, int64_t *count) {
  const lc_memory *memory = &run->context->memory;
  LC_CHECKED(model_wait(run->context)); /* a loop that meets a bad index might never end */
  const void *place;
  if (space == LC_ARENA || space == LC_STATE)
    place = (space == LC_ARENA ? memory->arena : memory->state) + offset;
  else place = space == LC_INPUT ? memory->inputs[offset] : memory->outputs[offset];
  *count = *(const int64_t *)place;
  return MODEL_OK;
}

/* A child may be forked in the middle of a run, whose bad index is none of its own. */
static void forget_parent(model_context *context) {
  pid_t process = getpid();
  if (context->process != process) context->fault = 0;
  context->process = process;
}

model_status lc_enqueue_piece(model_context *context, const lc_piece *piece,
                              const void *const *inputs, void *const *outputs, void *stream) {
  (void)stream;
  forget_parent(context);
  const lc_entry *entry = piece->entry;
  const void *read[entry->input_count + 1];
  void *written[entry->output_count + 1];
  lc_open_on_host(context->staging, piece, inputs, outputs, read, written);
  context->memory.inputs = read;
  context->memory.outputs = written;
  LC_CHECKED(lc_drive(&context->run, entry));
  lc_close_on_host(context->staging, piece, outputs);
  return MODEL_OK;
}

model_status model_wait(model_context *context) {
  if (!context) return MODEL_BAD_ARGUMENT;
  model_status status = context->fault ? MODEL_BAD_INDEX : MODEL_OK;
  context->fault = 0;
  return status;
}

void *lc_own_stream(model_context *context) {
  (void)context;
  return NULL;
}

/* A bad index may be what made a size wrong, so it is told first. */
model_status lc_wait_after(model_context *context, model_status enqueued) {
  if (enqueued != MODEL_OK && enqueued != MODEL_BAD_SHAPE) return enqueued;
  model_status status = model_wait(context);
  return status == MODEL_OK ? enqueued : status;
}

model_status model_transfer(model_context *context, int64_t offset, void *host, int64_t bytes,
                            int32_t into_state) {
  char *state = context->memory.state + offset;
  memcpy(into_state ? state : host, into_state ? host : state, bytes);
  return MODEL_OK;
}

uintptr_t model_state_address(model_context *context) { return (uintptr_t)context->memory.state; }

/* For layoutc's own tools, and so not in the header. Later runs write their `stamps`, one more than
 * there are steps, and use `weights` and `arena` in place of their own unless those are NULL.
 * With run-time sizes, they also add each step's time to a total for it, behind the stamps. */
void model_instrument(model_context *context, int64_t *stamps, const char *weights, char *arena) {
  context->stamps = stamps;
  if (weights) context->memory.weights = weights;
  if (arena) context->memory.arena = arena;
}

const char *model_driver_error(void) { return ""; }

void model_destroy(model_context *context) {
  if (!context) return;
  if (context->pool) lc_pool_stop(context->pool);
  lc_unmap(context->mapping);
  lc_run_destroy(&context->run);
  lc_release_weights();
  free(context);
}
