// What CUTLASS's host code decides about a launch, tensor maps included, for Python to carry out.
#pragma once

#include <cstring>

#include <cutlass/cutlass.h>
#include <cutlass/device_kernel.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>

using namespace cute;

struct Plan {
  unsigned grid[3], threads, shared_bytes, parameter_bytes;
  unsigned char parameters[4096];
};

template <class Kernel>
bool make_plan(typename Kernel::Arguments arguments, Plan *plan) {
  arguments.hw_info.sm_count = 2;  // so that a persistent block takes several tiles
  if (!Kernel::can_implement(arguments)) return false;
  typename Kernel::Params parameters = Kernel::to_underlying_arguments(arguments, nullptr);
  dim3 grid = Kernel::get_grid_shape(parameters);
  *plan = {{grid.x, grid.y, grid.z}, Kernel::get_block_shape().x, Kernel::SharedStorageSize, sizeof parameters};
  memcpy(plan->parameters, &parameters, sizeof parameters);
  const void *volatile instantiated = (const void *)cutlass::device_kernel<Kernel>;
  return instantiated;
}
