// Launching kernels, and changing the launches in a graph.
#include "calls.h"

namespace {

struct Shape {
  Dim3 grid, block;
  unsigned shared_bytes;
};

struct LaunchAttribute {
  int id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  Shape shape;
  Handle stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
};

struct KernelNodeParameters {
  Function *function;
  Shape shape;
  void **arguments, **extra;
};

// A warp's instruction takes a nanosecond.
uint64_t run_counted(const Launch &launch, const Operation &operation) {
  Counters counters;
  uint64_t instructions = launch.run(state.memory, state.settings.counts ? &counters : nullptr, operation);
  std::ostringstream line;
  line << launch.kernel->name << ' ' << launch.device << ' ' << counters.global_bytes << ' '
       << counters.sector_bytes << ' ' << counters.ideal_shared_passes << ' '
       << counters.shared_passes << '\n';
  if (state.settings.counts) state.launches += line.str();
  return instructions;
}

Task task_of(const Function &function, const Shape &shape, void **arguments, unsigned cluster = 1,
             bool is_dependent = false) {
  const std::string &name = function.kernel->name;
  if (function.device != state.context().device) fail(INVALID_HANDLE, "it is of another context");
  if (shape.shared_bytes > function.max_shared_bytes)
    fail(INVALID_VALUE, name, " was not granted ", shape.shared_bytes, " bytes of shared memory");
  if ((cluster != 1 || is_dependent) && state.settings.capability < 90)
    fail(INVALID_VALUE, "clusters and dependent launches need capability 9.0");
  Launch launch(function.kernel, function.device, shape.grid, shape.block, shape.shared_bytes, arguments, {cluster});
  auto run = [launch](const Operation &operation) { return run_counted(launch, operation); };
  return {run, name, is_dependent};
}

}  // namespace

CALL(cuLaunchKernel, (Function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Handle stream, void **arguments, void **), {
  Shape shape{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes};
  state.submit(stream, task_of(*function, shape, arguments));
})

CALL(cuLaunchKernelEx, (const LaunchConfig *config, Function *function, void **arguments, void **), {
  constexpr int CLUSTER_DIMENSION = 4, PROGRAMMATIC_STREAM_SERIALIZATION = 6;
  unsigned cluster = 1, is_dependent = 0;
  for (unsigned at = 0; at < config->attribute_count; at++) {
    const auto &[id, value] = config->attributes[at];
    if (id == CLUSTER_DIMENSION && value[1] == 1 && value[2] == 1) cluster = value[0];
    else if (id == PROGRAMMATIC_STREAM_SERIALIZATION) is_dependent = value[0];
    else fail(INVALID_VALUE, "the stand-in does not know launch attribute ", id, " with that value");
  }
  state.submit(config->stream, task_of(*function, config->shape, arguments, cluster, is_dependent));
})

CALL(cuGraphAddKernelNode, (Handle *node, Handle graph, const Handle *predecessors, size_t count,
                            const KernelNodeParameters *given), {
  Task task = task_of(*given->function, given->shape, given->arguments);
  *node = state.find<Graph>(graph).add(std::move(task), predecessors, count);
})

CALL(cuGraphExecKernelNodeSetParams, (Handle graph, Handle handle, const KernelNodeParameters *given), {
  GraphExec &executable = state.find<GraphExec>(graph);
  state.find<Graph>(executable.source);  // which owns the node
  auto nodes = std::make_shared<std::vector<Node>>(*executable.nodes);
  auto node = std::ranges::find(*nodes, handle, &Node::handle);
  if (node == nodes->end() || node->task.kernel.empty()) fail(INVALID_VALUE, "it is no kernel of the graph");
  Task &task = node->task;
  task = task_of(*given->function, given->shape, given->arguments, 1, task.is_dependent);
  executable.nodes = nodes;
})
