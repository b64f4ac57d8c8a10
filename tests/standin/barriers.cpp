// The barriers of a block and of a cluster, and the wait for the grids before a dependent launch.
#include "warp.h"

namespace {

enum { SYNC, ARRIVE, POPC, AND, OR };

// One use of a barrier. Warps that wait hold on to it, while the barrier goes on to the next.
struct Phase {
  unsigned expected = 0, arrived = 0;  // threads, of which a warp always brings 32
  unsigned votes = 0, voters = 0;
  Clock clock;
};

struct Barriers : Extension {
  std::shared_ptr<Phase> open[16];

  void finish() override {
    if (std::ranges::any_of(open, [](const auto &phase) { return bool(phase); }))
      fail(LAUNCH_FAILED, "a block ends with a barrier that only some of its threads have arrived at");
  }
};

struct Awaited : Extension {
  std::shared_ptr<Phase> in_block, in_cluster;
};

std::shared_ptr<Phase> arrive(std::shared_ptr<Phase> &open, unsigned expected) {
  if (!open) open = std::make_shared<Phase>(), open->expected = expected;
  if (expected != open->expected)
    fail(LAUNCH_FAILED, "one warp expects ", open->expected, " threads at a barrier, and another ", expected);
  return (open->arrived += LANES) == expected ? std::exchange(open, nullptr) : open;
}

bool has_passed(Warp &warp, const Phase &phase) {
  if (phase.arrived < phase.expected) return warp.retry(), false;
  return warp.acquire(phase.clock), true;
}

// The operands are a result if it reduces, the barrier, perhaps a count, and a vote if it reduces.
void block_barrier(Warp &warp, const Instruction &in, Mask mask) {
  auto &awaited = warp.state<Awaited>().in_block;
  int reduces = in.mode >= POPC, lane = __builtin_ctz(mask);
  if (!awaited) {
    unsigned all = (warp.launch.block.count() + LANES - 1) / LANES * LANES;
    unsigned id = warp.get(in.operands[reduces], lane);
    unsigned expected = in.operands.size() - 2 * reduces == 2 ? warp.get(in.operands[reduces + 1], lane) : all;
    if (id >= 16 || !expected || expected % LANES || expected > all)
      fail(LAUNCH_FAILED, "there can be no barrier ", id, " of ", expected, " threads");
    auto phase = arrive(warp.block.state<Barriers>().open[id], expected);
    warp.release(phase->clock);
    if (in.mode == ARRIVE) return;
    if (reduces) phase->votes += __builtin_popcount(warp.where(in.operands.back()) & mask);
    phase->voters += __builtin_popcount(mask);
    awaited = phase;
  }
  if (!has_passed(warp, *awaited)) return;
  unsigned votes = awaited->votes, result = in.mode == POPC ? votes : in.mode == OR ? votes > 0 : votes == awaited->voters;
  if (reduces) for_lanes(mask, [&](int lane) { warp.set(in.operands[0], lane, result); });
  awaited = nullptr;
}

void warp_barrier(Warp &warp, const Instruction &in, Mask mask) {
  if (warp.gathers(warp.get(in.operands[0], __builtin_ctz(mask)), mask)) warp.converge();
}

struct ClusterBarrier : Extension {
  std::shared_ptr<Phase> open;
};

template <bool RELEASES>
void arrive_in_cluster(Warp &warp, const Instruction &, Mask) {
  auto &awaited = warp.state<Awaited>().in_cluster;
  if (awaited) fail(LAUNCH_FAILED, "a warp arrives twice without a wait");
  awaited = arrive(warp.cluster.state<ClusterBarrier>().open, warp.cluster.warps.size() * LANES);
  if (RELEASES) warp.release(awaited->clock);
}

void wait_in_cluster(Warp &warp, const Instruction &, Mask) {
  auto &awaited = warp.state<Awaited>().in_cluster;
  if (!awaited) fail(LAUNCH_FAILED, "a warp waits without having arrived");
  if (has_passed(warp, *awaited)) awaited = nullptr;
}

void await_grids(Warp &warp, const Instruction &, Mask) { warp.clock.has_awaited_grids = true; }
void ignore(Warp &, const Instruction &, Mask) {}
void trap(Warp &, const Instruction &, Mask) { fail(LAUNCH_FAILED, "a thread traps"); }

void decode_barrier(Opcode &opcode, Instruction &in) {
  if (opcode.take("warp")) {
    if (opcode.take("sync")) in.handler = warp_barrier;
    return;
  }
  in.flow = Flow::WHOLE_WARP, opcode.take("aligned");
  if (opcode.take("cluster")) {
    opcode.take_any({"release", "acquire"});
    if (opcode.take("wait")) in.handler = wait_in_cluster;
    if (opcode.take("arrive")) in.handler = opcode.take("relaxed") ? arrive_in_cluster<false> : arrive_in_cluster<true>;
    return;
  }
  opcode.take("cta"), opcode.take("red");
  for (auto [name, mode] : {std::pair{"sync", SYNC}, {"arrive", ARRIVE}, {"popc", POPC}, {"and", AND}, {"or", OR}})
    if (opcode.take(name)) in.mode = mode, in.handler = block_barrier;
}

void decode(Opcode &opcode, Instruction &in) {
  if (opcode.name == "bar" || opcode.name == "barrier") decode_barrier(opcode, in);
  if (opcode.name == "griddepcontrol" && opcode.take("wait")) in.handler = await_grids;
  if (opcode.name == "griddepcontrol" && opcode.take("launch_dependents")) in.handler = ignore;
  if (opcode.name == "trap") in.handler = trap;
}

const Decoder DECODER(decode);

}  // namespace
