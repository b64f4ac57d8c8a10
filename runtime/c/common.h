/* What the runtimes of all targets share. */
#ifndef LC_COMMON_H
#define LC_COMMON_H

#include "model.h"

/* An input or output of an entry point. */
typedef struct {
  int64_t bytes;
  int64_t staged; /* its offset in the staging area */
  int64_t runs;   /* how many times over its memory holds the samples in a row; 0 with no batch */
} lc_port;

typedef struct {
  int64_t batch;
  double effort; /* an estimate of its time, to compare with the other entries' */
  int32_t first_step, step_count;
  int32_t input_count;
  const lc_port *inputs;
  int32_t output_count;
  const lc_port *outputs;
} lc_entry;

typedef struct {
  const lc_entry *entries; /* for inference, by ascending batch size */
  int32_t entry_count;
  int64_t staging_bytes, state_bytes;
  const char *bad_batch;
} lc_bundle;

extern const model_info lc_info;
extern const lc_bundle lc_library;

/* Also clears `*context`. */
model_status lc_check_create(const model_options *options, model_context **context);

model_status lc_check_run(const model_context *context, int64_t batch, const void *const *inputs,
                          void *const *outputs);

/* A library with state exports these too, for layoutc's own trainer. */
model_status model_call(model_context *context, int32_t entry, const void *const *inputs,
                        void *const *outputs);
model_status model_transfer(model_context *context, int64_t offset, void *host, int64_t bytes,
                            int32_t into_state);

#endif
