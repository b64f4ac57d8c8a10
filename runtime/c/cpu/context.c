/* The exported functions: a context's life, and one run through the steps. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cpus.h"
#include "memory.h"
#include "pool.h"
#include "program.h"

enum { CLAIMS_PER_SHARE = 16 };

/* How many of a member's tasks are claimed. Rounds use the two counters in turn, so that one can
 * be cleared while the other is in use. */
typedef struct {
  _Alignas(64) _Atomic int64_t claimed[2];
} share;

struct model_context {
  lc_memory memory;
  lc_mapping mapping;
  int threads;
  int32_t fault;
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
                      int64_t round, int counter, int member) {
  int threads = context->threads;
  int64_t tasks = work->tasks / work->rounds, claim = tasks / (threads * CLAIMS_PER_SHARE) + 1;
  for (int turn = 0; turn < threads; turn++) {
    int owner = (member + turn) % threads;
    int64_t first = round * tasks + (tasks * owner + threads - 1) / threads;
    int64_t stop = round * tasks + (tasks * (owner + 1) + threads - 1) / threads;
    _Atomic int64_t *claimed = &context->shares[owner].claimed[counter];
    for (int64_t begin; (begin = first + atomic_fetch_add(claimed, claim)) < stop;)
      work->run(memory, begin, begin + claim < stop ? begin + claim : stop);
  }
}

static void run_as_member(void *argument, int member) {
  model_context *context = argument;
  lc_memory memory = context->memory;
  memory.thread += member * lc_model.thread_bytes;
  int64_t done = 0;
  for (const lc_step *work = lc_model.steps; work < lc_model.steps + lc_model.step_count; work++) {
    for (int64_t round = 0; round < work->rounds; round++, done++) {
      if (done > 0) lc_pool_barrier(context->pool);
      if (member == 0 && round == 0) stamp(context, work - lc_model.steps);
      atomic_store(&context->shares[member].claimed[(done + 1) % 2], 0);
      run_round(context, &memory, work, round, done % 2, member);
    }
  }
}

/* The arena, then each thread's scratch space. */
static int map_memory(model_context *context) {
  context->mapping = lc_map(lc_info.arena_bytes + context->threads * lc_model.thread_bytes);
  if (!context->mapping.start) return 0;
  context->memory.arena = context->mapping.start;
  context->memory.thread = context->memory.arena + lc_info.arena_bytes;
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

  if (!map_memory(context)) status = MODEL_OUT_OF_MEMORY;
  else if (threads > 1 && !(context->pool = lc_pool_start(threads))) status = MODEL_NO_THREADS;
  if (status == MODEL_OK) *result = context;
  else model_destroy(context);
  return status;
}

model_status model_enqueue(model_context *context, int64_t batch, const void *const *inputs,
                           void *const *outputs, void *stream) {
  (void)stream;
  model_status status = lc_check_run(context, batch, inputs, outputs);
  if (status != MODEL_OK) return status;
  context->memory.inputs = inputs;
  context->memory.outputs = outputs;

  if (context->pool && lc_pool_is_alive(context->pool)) {
    memset(context->shares, 0, context->threads * sizeof(share));
    lc_pool_run(context->pool, run_as_member, context);
  } else {
    for (int step = 0; step < lc_model.step_count; step++) {
      stamp(context, step);
      lc_model.steps[step].run(&context->memory, 0, lc_model.steps[step].tasks);
    }
  }
  stamp(context, lc_model.step_count);
  return MODEL_OK;
}

model_status model_wait(model_context *context) {
  if (!context) return MODEL_BAD_ARGUMENT;
  model_status status = context->fault ? MODEL_BAD_INDEX : MODEL_OK;
  context->fault = 0;
  return status;
}

model_status model_run(model_context *context, int64_t batch, const void *const *inputs,
                       void *const *outputs) {
  model_status status = model_enqueue(context, batch, inputs, outputs, NULL);
  return status == MODEL_OK ? model_wait(context) : status;
}

/* For layoutc's own tools, and so not in the header. Later runs write their `stamps`, one more than
 * there are steps, and use `weights` and `arena` in place of their own unless those are NULL. */
void model_instrument(model_context *context, int64_t *stamps, const char *weights, char *arena) {
  context->stamps = stamps;
  if (weights) context->memory.weights = weights;
  if (arena) context->memory.arena = arena;
}

void model_destroy(model_context *context) {
  if (!context) return;
  if (context->pool) lc_pool_stop(context->pool);
  lc_unmap(context->mapping);
  lc_release_weights();
  free(context);
}
