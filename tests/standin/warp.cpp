// Scheduling: blocks run in turn, and a block's warps run in turn from barrier to barrier.
#include "warp.h"

Warp::Warp(const Launch &launch, Memory &memory, SharedMemory &shared, Counters *counters, int number)
    : launch(launch), memory(memory), shared(shared), counters(counters),
      local(LANES * launch.kernel->local_bytes), number_(number), file_(launch.kernel->file) {
  for (int lane = 0; lane < LANES; lane++) set(launch.kernel->thread_index, lane, thread(lane));
}

void Warp::begin_block(unsigned block) {
  for (int lane = 0; lane < LANES; lane++) set(launch.kernel->block_index, lane, block);
  paths_ = {{0, ~Mask() >> std::max<int>(thread(LANES) - launch.threads, 0)}};
  copies.assign(1, {});
}

Mask Warp::enabled(const Instruction &in, Mask mask) {
  Mask set = 0;
  const uint32_t *guard = row<uint32_t>(in.guard);
  for (int lane = 0; lane < LANES; lane++) set |= (guard[lane] & 1) << lane;
  return mask & (in.is_negated ? ~set : set);
}

// Stops where the path forks or waits, or where it meets the next one.
void Warp::run_path(int at, Mask mask) {
  const std::vector<Instruction> &code = launch.kernel->instructions;
  for (int meeting = paths_.empty() ? -1 : paths_.begin()->first; at != meeting; at++) {
    const Instruction &in = code.at(at);
    Mask active = in.is_guarded ? enabled(in, mask) : mask;
    if (in.flow == Flow::NEXT || (in.flow == Flow::WHOLE_WARP && active == ~Mask())) {
      try {
        in.handler(*this, in, active);
      } catch (const Error &error) {
        fail(error.result, launch.kernel->name, ", ", in.text, ": ", error.what());
      }
    } else if (active) {
      if (in.flow == Flow::BRANCH) paths_[in.target] |= active;
      else if (in.flow != Flow::RETURN) waiting_[at] |= active;
      mask &= ~active, at++;
      break;
    }
  }
  if (mask) paths_[at] |= mask;
}

int Warp::run() {
  while (true) {
    // The hindmost lanes go first, which lets paths that forked meet again.
    while (!paths_.empty()) {
      auto [at, mask] = *paths_.begin();
      paths_.erase(paths_.begin());
      run_path(at, mask);
    }
    if (waiting_.empty()) return -1;
    auto [at, mask] = *waiting_.begin();
    bool is_barrier = launch.kernel->instructions[at].flow == Flow::BARRIER;
    if (waiting_.size() > 1 || (!is_barrier && mask != ~Mask()))
      fail(LAUNCH_FAILED, launch.kernel->name, ": a warp is divided at a barrier or a matrix op");
    waiting_.clear();
    paths_[at + is_barrier] = mask;
    if (is_barrier) return at;
  }
}

void Launch::run(Memory &memory, Counters *counters) const {
  SharedMemory shared(shared_bytes);
  int granule = 4;
  for (const Instruction &in : kernel->instructions)
    if (in.type.bits && (in.space == Space::SHARED) && in.flow == Flow::NEXT)
      granule = std::min(granule, in.type.bytes());
  shared.set_granule(granule);

  std::deque<Warp> warps;
  for (unsigned first = 0; first < threads; first += LANES)
    warps.emplace_back(*this, memory, shared, counters, first / LANES);

  // Last to first: no kernel may count on an order, and a stray write tends to go forward.
  for (unsigned block = blocks; block-- > 0;) {
    shared.begin_block();
    for (Warp &warp : warps) warp.begin_block(block);
    for (int barrier = 0; barrier >= 0; shared.barrier()) {
      barrier = warps[0].run();
      for (size_t other = 1; other < warps.size(); other++)
        if (warps[other].run() != barrier)
          fail(LAUNCH_FAILED, kernel->name, ": the warps of a block do not meet at one barrier");
    }
    for (Warp &warp : warps)
      for (const auto &group : warp.copies)
        if (!group.empty()) fail(LAUNCH_FAILED, kernel->name, ": a block ends with copies in flight");
  }
}
