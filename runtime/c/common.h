/* What the runtimes of all targets share. */
#ifndef LC_COMMON_H
#define LC_COMMON_H

#include "model.h"

#define LC_CHECKED(call)                       \
  do {                                         \
    model_status checked = (call);             \
    if (checked != MODEL_OK) return checked;   \
  } while (0)

typedef struct lc_run lc_run;

/* A number that may depend on the run: `constant` plus one of the run's values. Slot 0 holds 0. */
typedef struct {
  int64_t constant;
  int32_t slot;
} lc_value;

/* A dimension: `offset` plus `step` times one of the run's values. */
typedef struct {
  int32_t slot;
  int64_t step, offset, low, high;
  const char *name;
} lc_dim;

/* An input or output of an entry point. */
typedef struct {
  int64_t bytes;
  int64_t staged; /* its offset in the staging area */
  int64_t runs;   /* how many times over its memory holds the samples in a row; 0 with no batch */
  int32_t item_bytes, rank;
  const lc_dim *dims;
} lc_port;

typedef struct {
  int32_t number;
  int64_t batch;
  double effort; /* an estimate of its time, to compare with the other entries' */
  int32_t first_step, step_count;
  int32_t input_count;
  const lc_port *inputs;
  int32_t output_count;
  const lc_port *outputs;
  /* Both are NULL if all its sizes are fixed. See codegen/emit/driver.py. */
  model_status (*prepare)(lc_run *run), (*drive)(lc_run *run);
} lc_entry;

typedef struct {
  const lc_entry *entries; /* for inference, by ascending batch size */
  int32_t entry_count, value_count;
  int32_t is_sized, outputs_follow_data;
  int64_t staging_bytes, state_bytes;
  const char *bad_batch;
} lc_bundle;

/* What a context knows of its present run. */
struct lc_run {
  model_context *context;
  const lc_entry *entry;   /* the one whose steps run */
  const lc_entry *planned; /* the one that `values` are for */
  const lc_entry *chosen;  /* if not NULL, a tool has asked that every run take this one */
  lc_entry settled;        /* a copy of that, whose `ports` have this run's sizes */
  lc_port *ports;
  int64_t *values;
  int64_t count; /* of the runs before it */
  char problem[1024];
};

typedef enum { LC_ARENA, LC_STATE, LC_INPUT, LC_OUTPUT, LC_WEIGHTS, LC_SCALAR } lc_space;

extern const model_info lc_info;
extern const lc_bundle lc_library;

/* Also clears `*context`. */
model_status lc_check_create(const model_options *options, model_context **context);

static inline int64_t lc_value_of(const lc_run *run, lc_value value) {
  return value.constant + run->values[value.slot];
}

/* What generated code computes sizes with. */
#define LC_MINIMUM(a, b) ((a) < (b) ? (a) : (b))
#define LC_MAXIMUM(a, b) ((a) > (b) ? (a) : (b))
#define LC_FLOOR_DIV(a, b) ((a) >= 0 && (b) > 0 ? (a) / ((b) ? (b) : 1) : lc_floor_div(a, b))
int64_t lc_floor_div(int64_t a, int64_t b);

/* Keeps the message for model_shape_error, and gives MODEL_BAD_SHAPE. */
model_status lc_refuse(lc_run *run, const char *format, ...);

/* Each target provides these. Steps are counted from their entry's first. An `offset` is in the
 * arena or the state, or else says which input or output. */
lc_run *lc_run_of(model_context *context);
model_status lc_run_steps(lc_run *run, int32_t first, int32_t count);
model_status lc_read_count(lc_run *run, lc_space space, int64_t offset, int64_t *count);
void *lc_own_stream(model_context *context);
model_status lc_wait_after(model_context *context, model_status enqueued);

/* A library with state exports these too, for layoutc's own trainer and for a library that holds
 * it as a part. On CUDA, `host` may be on any GPU, and a transfer may overlap a call. */
model_status model_call(model_context *context, int32_t entry, const void *const *inputs,
                        void *const *outputs);
model_status model_transfer(model_context *context, int64_t offset, void *host, int64_t bytes,
                            int32_t into_state);
uintptr_t model_state_address(model_context *context);

#endif
