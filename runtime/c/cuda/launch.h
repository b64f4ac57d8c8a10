/* Putting steps on a stream. */
#ifndef LC_LAUNCH_H
#define LC_LAUNCH_H

#include "device.h"
#include "program.h"

typedef struct {
  const lc_step *first;
  int32_t count;
} lc_steps;

typedef union {
  uint64_t word;
  cu_tensor_map map;
} lc_parameter;

/* What a context's steps are launched with. */
typedef struct {
  const lc_run *run;
  lc_device *device;
  cu_pointer arena;
  cu_handle stream;  /* the context's own */
  cu_pointer *ports; /* where the kernels of this run find its inputs, and then its outputs */
  lc_parameter *parameters; /* of the step that was last described, */
  void **pointers;          /* and to each of them */
} lc_launcher;

/* Takes the host's memory that it needs. False if there is none. */
int lc_launcher_create(lc_launcher *launcher, const lc_run *run);
void lc_launcher_destroy(lc_launcher *launcher);

/* Whether it has no blocks in this run. The driver refuses such a launch. */
int lc_is_empty(const lc_launcher *launcher, const lc_step *step);

/* A step with this run's sizes and addresses. The call lasts until the next is described. */
model_status lc_describe(const lc_launcher *launcher, const lc_step *step, cu_kernel_call *call);

/* A dependent launch starts early only if it `follows_one_step`, and nothing else. */
int lc_starts_early(const lc_step *step, int follows_one_step);

/* One after another. */
model_status lc_launch(const lc_launcher *launcher, lc_steps steps, void *stream);

#endif
