#include "launch.h"

#include <stdlib.h>

#include "tensor_map.h"

int lc_launcher_create(lc_launcher *launcher, const lc_run *run) {
  size_t count = lc_model.most_arguments + 1;
  *launcher = (lc_launcher){
      .run = run,
      .ports = calloc(lc_model.most_ports + 1, sizeof *launcher->ports),
      .parameters = aligned_alloc(_Alignof(lc_parameter), count * sizeof *launcher->parameters),
      .pointers = calloc(count, sizeof *launcher->pointers),
  };
  if (!launcher->ports || !launcher->parameters || !launcher->pointers) return 0;
  for (size_t i = 0; i < count; i++) launcher->pointers[i] = &launcher->parameters[i];
  return 1;
}

void lc_launcher_destroy(lc_launcher *launcher) {
  free(launcher->ports);
  free(launcher->parameters);
  free(launcher->pointers);
}

int lc_is_empty(const lc_launcher *launcher, const lc_step *step) {
  return !lc_value_of(launcher->run, step->blocks);
}

static uint64_t value_of(const lc_launcher *launcher, const lc_argument *argument) {
  int64_t value = lc_value_of(launcher->run, argument->value);
  switch (argument->kind) {
    case LC_SCALAR: return value;
    case LC_WEIGHTS: return launcher->device->weights + value;
    case LC_INPUT:
    case LC_OUTPUT: return launcher->ports[argument->port] + value;
    default: return launcher->arena + value;
  }
}

static unsigned blocks_of(const lc_launcher *launcher, const lc_step *step) {
  const lc_kernel *kernel = &lc_model.kernels[step->kernel];
  int64_t blocks = lc_value_of(launcher->run, step->blocks);
  if (!kernel->blocks_per_multiprocessor) return blocks;
  int64_t resident = kernel->blocks_per_multiprocessor * launcher->device->multiprocessors;
  return LC_MINIMUM(blocks, resident);
}

model_status lc_describe(const lc_launcher *launcher, const lc_step *step, cu_kernel_call *call) {
  for (int i = 0; i < step->argument_count; i++) {
    const lc_argument *argument = &step->arguments[i];
    lc_parameter *parameter = &launcher->parameters[i];
    uint64_t value = value_of(launcher, argument);
    if (argument->map) LC_CHECKED(lc_encode(launcher, argument->map, value, &parameter->map));
    else parameter->word = value;
  }
  const lc_kernel *kernel = &lc_model.kernels[step->kernel];
  *call = (cu_kernel_call){
      .function = launcher->device->functions[step->kernel],
      .shape = {{blocks_of(launcher, step), 1, 1}, {kernel->threads, 1, 1}, kernel->shared_bytes},
      .arguments = launcher->pointers,
  };
  return MODEL_OK;
}

/* Each block of a dependent launch waits for the whole kernel before it, so when one has ended all
 * earlier ones have too, just as after a plain launch. */
int lc_starts_early(const lc_step *step, int follows_one_step) {
  return follows_one_step && lc_model.kernels[step->kernel].is_dependent;
}

static model_status launch_step(const lc_launcher *launcher, const lc_step *step,
                                int follows_one_step, void *stream) {
  cu_kernel_call call;
  LC_CHECKED(lc_describe(launcher, step, &call));
  if (lc_starts_early(step, follows_one_step)) {
    cu_launch_attribute attribute = {CU_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    const cu_launch_config config = {call.shape, stream, &attribute, 1};
    return LC_CALL(LaunchKernelEx, &config, call.function, call.arguments, NULL);
  }
  return LC_CALL(LaunchKernel, call.function, call.shape.grid[0], 1, 1, call.shape.block[0], 1, 1,
                 call.shape.shared_bytes, stream, call.arguments, NULL);
}

model_status lc_launch(const lc_launcher *launcher, lc_steps steps, void *stream) {
  int follows_one_step = 0;
  for (const lc_step *step = steps.first; step < steps.first + steps.count; step++) {
    if (lc_is_empty(launcher, step)) continue;
    LC_CHECKED(launch_step(launcher, step, follows_one_step, stream));
    follows_one_step = 1;
  }
  return MODEL_OK;
}
