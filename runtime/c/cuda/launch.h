/* Putting steps on a stream, one by one or into a graph. */
#ifndef LC_LAUNCH_H
#define LC_LAUNCH_H

#include "device.h"
#include "program.h"

typedef struct {
  const lc_step *first;
  int32_t count;
} lc_steps;

/* What a context's steps are launched with. */
typedef struct {
  const lc_run *run;
  lc_device *device;
  cu_pointer arena;
  cu_handle stream; /* the context's own, on which graphs are recorded */
} lc_launcher;

model_status lc_launch(const lc_launcher *launcher, lc_steps steps, void *stream);

/* Makes an executable graph of the steps, with the sizes of the present run. Nothing runs. */
model_status lc_record(const lc_launcher *launcher, lc_steps steps, cu_handle *graph);

#endif
