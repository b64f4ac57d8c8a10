// Scheduling: clusters run one after another, and a cluster's warps take turns until each must wait.
#include <set>

#include "warp.h"

namespace {

// Strong reads after which a cluster is taken to spin for ever.
constexpr uint64_t MAX_POLLS = 1 << 18;

bool runs_references = false;
std::set<std::string> opcodes_of_references;

template <class Body>
void for_owners(Cluster &cluster, Body body) {
  for (Warp &warp : cluster.warps) body(warp);
  for (Block &block : cluster.blocks) body(block);
  body(cluster);
}

// By position, since one extension may make another.
template <class Body>
void for_extensions(Cluster &cluster, Body body) {
  for_owners(cluster, [&](Extensible &owner) {
    for (size_t at = 0; at < owner.extensions.size(); at++) body(*owner.extensions[at].second);
  });
}

[[noreturn]] void report_deadlock(const Cluster &cluster) {
  std::string text, last;
  for (const Warp &warp : cluster.warps)
    if (std::string wait = warp.describe_wait(); wait != std::exchange(last, wait))
      text += "; warp " + std::to_string(warp.number) + " " + wait;
  fail(LAUNCH_FAILED, "a deadlock", text);
}

}  // namespace

// Other people's kernels may wait for the blocks before their own, so those run first.
extern "C" __attribute__((visibility("default"))) void standin_expect_references(int expects) {
  runs_references = expects;
}

// The opcodes that reference kernels have run, one to a line.
extern "C" __attribute__((visibility("default"))) const char *standin_opcodes_of_references() {
  static std::string lines;
  lines.clear();
  for (const std::string &opcode : opcodes_of_references) lines += opcode + "\n";
  return lines.c_str();
}

Block::Block(Cluster &cluster, unsigned rank)
    : cluster(cluster), rank(rank),
      shared(cluster.timeline, cluster.launch.kernel->static_shared_bytes + cluster.launch.shared_bytes) {}

Cluster::Cluster(const Launch &launch, Memory &memory, Counters *counters, const Operation &operation)
    : launch(launch), counters(counters), global(memory, timeline, operation, launch.device) {
  for (unsigned rank = 0; rank < launch.cluster.count(); rank++) {
    Block &block = blocks.emplace_back(*this, rank);
    for (unsigned first = 0; first < launch.block.count(); first += LANES) warps.emplace_back(block, first / LANES);
  }
}

void Cluster::run(Dim3 position) {
  index = position;
  timeline.begin_cluster();
  for (Block &block : blocks) {
    Dim3 size = launch.cluster, within = size.position(block.rank);
    block.index = {index.x * size.x + within.x, index.y * size.y + within.y, index.z * size.z + within.z};
    block.shared.begin_block();
  }
  for (Warp &warp : warps) warp.begin_block();
  for (polls = 0; std::ranges::any_of(blocks, &Block::running_warps);) {
    bool has_advanced = false;
    for (Warp &warp : warps) has_advanced |= warp.run();
    if (!has_advanced) for_extensions(*this, [&](Extension &own) { has_advanced |= own.advance(); });
    if (!has_advanced || polls > MAX_POLLS) report_deadlock(*this);
  }
  for_extensions(*this, [](Extension &own) { own.finish(); });
  for_owners(*this, [](Extensible &owner) { owner.extensions.clear(); });
}

Launch::Launch(std::shared_ptr<Kernel> kernel, int device, Dim3 grid, Dim3 block, unsigned shared_bytes,
               void **arguments, Dim3 cluster)
    : kernel(kernel), device(device), grid(grid), block(block),
      cluster(kernel->cluster.count() > 1 ? kernel->cluster : cluster), shared_bytes(shared_bytes) {
  bool fits = grid.count() && grid.x < 1u << 31 && grid.y < 1u << 16 && grid.z < 1u << 16 &&
              block.count() && block.count() <= kernel->max_threads && block.z <= 64;
  if (!fits)
    fail(INVALID_VALUE, kernel->name, " cannot have ", grid.count(), " blocks of ", block.count(), " threads");
  Dim3 size = this->cluster;
  if (!size.count() || size.count() > 8 || grid.x % size.x || grid.y % size.y || grid.z % size.z)
    fail(INVALID_VALUE, kernel->name, " cannot divide its grid into clusters of ", size.count());
  for (auto [offset, bytes] : kernel->parameters) {
    parameters.resize(offset + bytes);
    memcpy(&parameters[offset], *arguments++, bytes);
  }
}

uint64_t Launch::run(Memory &memory, Counters *counters, const Operation &operation) const {
  Cluster running(*this, memory, counters, operation);
  Dim3 clusters{grid.x / cluster.x, grid.y / cluster.y, grid.z / cluster.z};
  try {
    // Last to first: no kernel may count on an order, and a stray write tends to go forward.
    for (uint64_t at = 0, count = clusters.count(); at < count; at++)
      running.run(clusters.position(runs_references ? at : count - 1 - at));
  } catch (const Error &error) {
    fail(error.result, kernel->name, ", ", error.what());
  }
  running.global.record(kernel->name);
  if (runs_references)
    for (const Instruction &in : kernel->instructions)
      if (in.has_run) opcodes_of_references.insert(in.text);
  return running.instructions;
}
