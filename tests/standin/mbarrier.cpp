// mbarriers: counts of arrivals and of bytes, in phases that waiters tell apart by parity alone.
//
// So a waiter can miss a phase that is overtaken, or take an old phase for the one that it wants.
// Both are refused wherever some schedule would allow them, and not only where this one does.
#include "mbarrier.h"

#include <utility>

namespace {

constexpr int MAX_COUNT = (1 << 20) - 1;

struct Mbarrier {
  Agent agent = 0;
  bool is_valid = false;
  Tick initialised = 0;
  int arrivals = 0, missing_arrivals = 0, missing_bytes = 0;
  unsigned phase = 0;                     // the open one
  Tick open = 0, last = 0, before_last = 0;  // the ticks of it and of the two before
  Clock gathered, published;              // by all arrivals, and by those of complete phases
  std::vector<Tick> waits;                // that the last phase has ended
  int64_t unawaited_phase = -1;           // the last with a copy, until it is awaited
};

struct Waiter : Extension {
  Agent agent = 0;
  Tick last_wait = 0;
  unsigned timeouts = 0;
};

struct Mbarriers : Extension {
  // A wait may give up, and code that only peeks counts on it. A wait in a loop comes back for more.
  bool advance() override {
    if (blocked.empty()) return false;
    if (++idle_timeouts > 4) report_deadlock(blocked.begin()->first->cluster);
    return ++timeouts;
  }

  [[noreturn]] void report_deadlock(Cluster &cluster) {
    std::string text, last;
    for (Warp &warp : cluster.warps) {
      std::string wait = blocked.count(&warp) ? describe_wait(blocked[&warp]) : warp.describe_wait();
      if (wait != std::exchange(last, wait)) text += "; warp " + std::to_string(warp.number) + " " + wait;
    }
    fail(LAUNCH_FAILED, "a deadlock", text);
  }

  std::string describe_wait(uint64_t address) {
    const Mbarrier &barrier = all[address];
    std::ostringstream text;
    text << "waits for phase " << barrier.phase << " of the mbarrier at " << address << ", which lacks "
         << barrier.missing_arrivals << " arrivals and " << barrier.missing_bytes << " bytes";
    return text.str();
  }

  void finish() override {
    for (const auto &[address, barrier] : all)
      if (barrier.unawaited_phase >= 0) fail(LAUNCH_FAILED, "a block ends with bulk copies in flight");
  }

  std::map<uint64_t, Mbarrier> all;
  std::map<Warp *, uint64_t> blocked;  // and what each waits on
  unsigned timeouts = 0, idle_timeouts = 0;
};

bool knows(Warp &warp, Tick tick) {
  return !tick || warp.timeline.agent_of(tick) == warp.agent || warp.timeline.precedes(tick, warp.clock);
}

Mbarrier &barrier_at(Warp &warp, uint64_t address) {
  auto &all = warp.block_at(address).state<Mbarriers>().all;
  auto found = all.find(address);
  if (found == all.end() || !found->second.is_valid || !knows(warp, found->second.initialised))
    fail(LAUNCH_FAILED, "the mbarrier at ", address, " may not be initialised");
  return found->second;
}

uint64_t address_of(Warp &warp, const Instruction &in, int operand, int lane) {
  uint64_t address = warp.get(in.operands[operand], lane) + in.offsets[0];
  if (resolve(in.space, address) != Space::SHARED || address % 8)
    fail(ILLEGAL_ADDRESS, "an mbarrier is misaligned, or not in shared memory");
  return uint32_t(address);
}

void update(Warp &warp, Mbarrier &barrier, int arrivals, int bytes) {
  if (!knows(warp, barrier.last))
    fail(LAUNCH_FAILED, "it may count toward an earlier phase of the mbarrier, whose end nothing has awaited");
  warp.block.state<Mbarriers>().idle_timeouts = 0;
  barrier.missing_arrivals -= arrivals, barrier.missing_bytes += bytes;
  if (barrier.missing_arrivals < 0) fail(LAUNCH_FAILED, "an mbarrier gets more arrivals than it expects");
  if (std::abs(barrier.missing_bytes) > MAX_COUNT) fail(LAUNCH_FAILED, "an mbarrier's count of bytes overflows");
  if (barrier.missing_arrivals) return;
  if (barrier.missing_bytes < 0)
    fail(LAUNCH_FAILED, "an mbarrier gets ", -barrier.missing_bytes, " more bytes than it expects");
  if (barrier.missing_bytes) return;

  for (Tick wait : barrier.waits)
    if (!warp.timeline.precedes(wait, barrier.gathered) && !knows(warp, wait))
      fail(LAUNCH_FAILED, "a phase of an mbarrier may end before a warp has seen the end of the last");
  barrier.waits.clear();
  warp.timeline.include(barrier.gathered, barrier.open);
  barrier.published = barrier.gathered;
  barrier.before_last = barrier.last, barrier.last = barrier.open;
  barrier.open = warp.timeline.new_tick(barrier.agent);
  barrier.phase++, barrier.missing_arrivals = barrier.arrivals;
}

void initialise(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    uint64_t address = address_of(warp, in, 0, lane);
    int arrivals = warp.get(in.operands[1], lane);
    if (arrivals < 1 || arrivals > MAX_COUNT) fail(LAUNCH_FAILED, "an mbarrier cannot expect ", arrivals, " arrivals");
    warp.write(Space::SHARED, address, 8, warp.accessor(lane));
    Mbarrier &barrier = warp.block.state<Mbarriers>().all[address];
    if (barrier.is_valid) fail(LAUNCH_FAILED, "an mbarrier is initialised while it is valid");
    Agent agent = barrier.agent ? barrier.agent : warp.timeline.new_agent();
    barrier = {.agent = agent, .is_valid = true, .initialised = warp.tick, .arrivals = arrivals,
               .missing_arrivals = arrivals, .open = warp.timeline.new_tick(agent)};
  });
}

void invalidate(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    Mbarrier &barrier = barrier_at(warp, address_of(warp, in, 0, lane));
    bool is_idle = barrier.unawaited_phase < 0;
    for (Tick wait : barrier.waits) is_idle &= knows(warp, wait);
    if (!is_idle) fail(LAUNCH_FAILED, "an mbarrier is invalidated while it may be in use");
    barrier.is_valid = false;
  });
}

// The operands are the state that it gives, the barrier, and perhaps a count of bytes or of arrivals.
template <bool EXPECTS_BYTES>
void arrive(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    Mbarrier &barrier = barrier_at(warp, address_of(warp, in, 1, lane));
    int count = in.operands.size() > 2 ? warp.get(in.operands[2], lane) : 1;
    warp.set(in.operands[0], lane, barrier.phase);
    warp.release(barrier.gathered);
    update(warp, barrier, EXPECTS_BYTES ? 1 : count, EXPECTS_BYTES ? count : 0);
  });
}

void expect_bytes(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    update(warp, barrier_at(warp, address_of(warp, in, 0, lane)), 0, warp.get(in.operands[1], lane));
  });
}

void observe(Warp &warp, Mbarrier &barrier) {
  if (!knows(warp, barrier.before_last))
    fail(LAUNCH_FAILED, "a wait on an mbarrier may come so early that an older phase satisfies it");
  Waiter &waiter = warp.state<Waiter>();
  if (!waiter.agent) waiter.agent = warp.timeline.new_agent();
  barrier.waits.push_back(waiter.last_wait = warp.timeline.new_tick(waiter.agent));
  warp.timeline.include(warp.clock, waiter.last_wait);
  warp.acquire(barrier.published);
  if (barrier.unawaited_phase < barrier.phase) barrier.unawaited_phase = -1;
}

// The last operand is a parity, or a state from `arrive`, whose lowest bit is one.
void await(Warp &warp, const Instruction &in, Mask mask) {
  int first = __builtin_ctz(mask);
  uint64_t address = address_of(warp, in, 1, first), phase = warp.get(in.operands[2], first);
  for_lanes(mask, [&](int lane) {
    if (warp.get(in.operands[1], lane) != warp.get(in.operands[1], first) || warp.get(in.operands[2], lane) != phase)
      fail(LAUNCH_FAILED, "the stand-in knows only waits in which a warp's lanes agree");
  });
  if (in.mode && phase > 1) fail(LAUNCH_FAILED, "a parity must be 0 or 1");
  Mbarriers &barriers = warp.block.state<Mbarriers>();
  Mbarrier &barrier = barrier_at(warp, address);
  bool is_over = (barrier.phase ^ phase) & 1;
  unsigned &timeouts = warp.state<Waiter>().timeouts;
  if (is_over) {
    observe(warp, barrier);
  } else {
    if (barriers.blocked.insert_or_assign(&warp, address).second) timeouts = barriers.timeouts;
    if (timeouts == barriers.timeouts) return warp.retry();
  }
  barriers.blocked.erase(&warp);
  for_lanes(mask, [&](int lane) { warp.set(in.operands[0], lane, is_over); });
}

void decode(Opcode &opcode, Instruction &in) {
  // It matters only to other blocks of a cluster, whose barrier orders the initialisation here.
  if (in.text == "fence.mbarrier_init.release.cluster") {
    in.handler = [](Warp &, const Instruction &, Mask) {};
    opcode.modifiers.clear();
  }
  if (opcode.name != "mbarrier") return;
  in.space = opcode.take_space();
  opcode.take_any({"cta", "cluster"});
  if (opcode.take("init")) {
    in.handler = initialise;
  } else if (opcode.take("inval")) {
    in.handler = invalidate;
  } else if (opcode.take("arrive")) {
    opcode.take("release");
    in.handler = opcode.take("expect_tx") ? arrive<true> : arrive<false>;
  } else if (opcode.take("expect_tx")) {
    opcode.take("relaxed");
    in.handler = expect_bytes;
  } else if (opcode.take_any({"try_wait", "test_wait"})) {
    opcode.take("acquire");
    in.handler = await, in.mode = opcode.take("parity");
  }
}

const Decoder DECODER(decode);

}  // namespace

void complete_transaction(Warp &warp, uint64_t address, Tick work, int bytes) {
  Mbarrier &barrier = barrier_at(warp, address);
  warp.timeline.complete(work, barrier.open);
  barrier.unawaited_phase = barrier.phase;
  update(warp, barrier, 0, -bytes);
}

Tick last_wait(Warp &warp) { return warp.state<Waiter>().last_wait; }
