#include "launch.h"

static uint64_t value_of(const lc_launcher *launcher, lc_argument argument) {
  int64_t value = lc_value_of(launcher->run, argument.value);
  if (argument.kind == LC_SCALAR) return value;
  return (argument.kind == LC_WEIGHTS ? launcher->device->weights : launcher->arena) + value;
}

static model_status launch_step(const lc_launcher *launcher, const lc_step *step, void *stream) {
  int64_t blocks = lc_value_of(launcher->run, step->blocks);
  if (!blocks) return MODEL_OK; /* the driver refuses an empty grid */
  uint64_t values[step->argument_count];
  void *arguments[step->argument_count];
  for (int i = 0; i < step->argument_count; i++) {
    values[i] = value_of(launcher, step->arguments[i]);
    arguments[i] = &values[i];
  }
  const lc_kernel *kernel = &lc_model.kernels[step->kernel];
  return LC_CALL(LaunchKernel, launcher->device->functions[step->kernel], blocks, 1, 1,
                 kernel->threads, 1, 1, kernel->shared_bytes, stream, arguments, NULL);
}

model_status lc_launch(const lc_launcher *launcher, lc_steps steps, void *stream) {
  for (int i = 0; i < steps.count; i++) LC_CHECKED(launch_step(launcher, &steps.first[i], stream));
  return MODEL_OK;
}

/* The capture is local to this thread, so the application's other threads may go on with CUDA. */
model_status lc_record(const lc_launcher *launcher, lc_steps steps, cu_handle *graph) {
  cu_handle recorded = NULL;
  LC_TRY(StreamBeginCapture, launcher->stream, CU_CAPTURE_THREAD_LOCAL);
  model_status status = lc_launch(launcher, steps, launcher->stream);
  int ended = cu.StreamEndCapture(launcher->stream, &recorded);
  if (status == MODEL_OK) status = lc_status_of("cuStreamEndCapture", ended);
  if (status == MODEL_OK) status = LC_CALL(GraphInstantiateWithFlags, graph, recorded, 0);
  if (recorded) cu.GraphDestroy(recorded);
  return status;
}
