#include "async_proxy.h"

#include <ranges>
#include <unordered_set>

namespace {

struct Fence {
  Tick tick;
  Clock covered;
};

struct ProxyHistory : Extension {
  std::vector<Fence> fences;
  std::unordered_set<Tick> copies;
};

void fence(Warp &warp, const Instruction &, Mask) {
  warp.release(warp.block.state<ProxyHistory>().fences.emplace_back(warp.tick).covered);
}

// The fence may be anywhere between the write and the warp: the writer's, the warp's own or a third's.
bool is_fenced(Warp &warp, Tick write) {
  const Timeline &timeline = warp.timeline;
  for (const Fence &fence : warp.block.state<ProxyHistory>().fences | std::views::reverse) {
    bool is_behind = timeline.agent_of(fence.tick) == warp.agent || timeline.precedes(fence.tick, warp.clock);
    if (is_behind && timeline.precedes(write, fence.covered)) return true;
  }
  return false;
}

void decode(Opcode &opcode, Instruction &in) {
  if (opcode.name != "fence" || !opcode.take("proxy") || !opcode.take("async")) return;
  opcode.take_any({"shared::cta", "shared::cluster"});
  in.handler = fence;
}

const Decoder DECODER(decode);

}  // namespace

AsyncProxy::AsyncProxy(Warp &warp, int lane, Tick work) : by(warp.accessor(lane, work)), warp_(warp) {}

uint8_t *AsyncProxy::write(uint32_t address, int size) {
  warp_.shared.at(address, size);
  require_visible_writes(address, size);
  warp_.block.state<ProxyHistory>().copies.insert(by.tick);
  return warp_.shared.write(address, size, by);
}

void AsyncProxy::require_visible(Tick write, uint32_t address) {
  // The shadow checks only the first read to bear a tick, and a warpgroup's four warps share one.
  if (!warp_.timeline.precedes(write, warp_.clock) && warp_.timeline.agent_of(write) != warp_.agent)
    fail(LAUNCH_FAILED, "a race in shared memory: the warp has not awaited a write at ", address);
  if (!warp_.block.state<ProxyHistory>().copies.count(write) && !is_fenced(warp_, write))
    fail(LAUNCH_FAILED, "no proxy fence follows an ordinary write to shared memory, at ", address);
  passed_ = write;
}
