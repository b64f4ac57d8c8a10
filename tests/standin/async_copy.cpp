// cp.async. The bytes move at once, but nothing may touch them until their thread has waited.
#include "warp.h"

namespace {

enum { WHOLE, SOURCE_SIZE, IGNORE_SOURCE };  // what the fourth operand is

struct Groups : Extension {
  std::deque<Tick> committed;  // 0 for an empty group
  Tick open = 0;

  void finish() override {
    if (open || std::ranges::any_of(committed, std::identity()))
      fail(LAUNCH_FAILED, "a block ends with copies in flight");
  }
};

void start_copy(Warp &warp, const Instruction &in, Mask mask) {
  Tick &group = warp.state<Groups>().open;
  if (!group) group = warp.timeline.begin_async();
  uint32_t size = warp.get(in.operands[2], 0), given[LANES];  // the bytes beyond these are zeros
  Mask reading = 0;
  for_lanes(mask, [&](int lane) {
    uint32_t fourth = in.mode == WHOLE ? size : warp.get(in.operands[3], lane);
    given[lane] = in.mode != IGNORE_SOURCE ? fourth : (fourth ^ in.operands[3].is_negated) & 1 ? 0 : size;
    if (given[lane] > size) fail(LAUNCH_FAILED, "a copy's source is larger than its target");
    reading |= Mask(given[lane] > 0) << lane;
  });
  Addresses to = addresses_of(warp, in.operands[0], in.offsets[0], mask, size);
  Addresses from = addresses_of(warp, in.operands[1], in.offsets[1], reading, size);
  count_access(warp, Space::SHARED, to, mask, size);
  count_access(warp, Space::GLOBAL, from, reading, size);
  for_lanes(mask, [&](int lane) {
    Accessor by = warp.accessor(lane, group);
    uint8_t *target = warp.shared.write(to[lane], size, by);
    if (given[lane] < size) memset(target, 0, size);
    if (given[lane] == 16) memcpy(target, warp.cluster.global.read(from[lane], 16, by), 16);  // inlined
    else if (given[lane]) memcpy(target, warp.cluster.global.read(from[lane], given[lane], by), given[lane]);
  });
}

void commit(Warp &warp, const Instruction &, Mask) {
  Groups &groups = warp.state<Groups>();
  groups.committed.push_back(std::exchange(groups.open, 0));
}

void wait_until(Warp &warp, size_t pending) {
  for (auto &groups = warp.state<Groups>().committed; groups.size() > pending; groups.pop_front())
    if (groups.front()) warp.timeline.complete(groups.front(), warp.tick);
}

void wait_group(Warp &warp, const Instruction &in, Mask) { wait_until(warp, warp.get(in.operands[0], 0)); }
void wait_all(Warp &warp, const Instruction &in, Mask mask) { commit(warp, in, mask), wait_until(warp, 0); }

void decode(Opcode &opcode, Instruction &in) {
  if (opcode.name != "cp" || !opcode.take("async")) return;
  in.flow = Flow::WHOLE_WARP;
  if (opcode.take("commit_group")) in.handler = commit;
  else if (opcode.take("wait_group")) in.handler = wait_group;
  else if (opcode.take("wait_all")) in.handler = wait_all;
  else if (opcode.take_any({"ca", "cg"}) && opcode.take_space() == Space::SHARED && opcode.take("global")) {
    bool has_fourth = in.operands.size() - opcode.take("L2::cache_hint") == 4;
    in.mode = !has_fourth ? WHOLE : in.operands[3].is_predicate ? IGNORE_SOURCE : SOURCE_SIZE;
    opcode.take_cache_hints();
    in.handler = start_copy, in.flow = Flow::NEXT;
  }
}

const Decoder DECODER(decode);

}  // namespace
