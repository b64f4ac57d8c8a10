// Instructions by which the lanes of a warp exchange registers. They order no memory.
#include "warp.h"

namespace {

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };
enum Vote { ALL, ANY, UNIFORM, BALLOT };

// The last operand names the lanes that take part, which may be several sets at once.
bool members_are_here(Warp &warp, const Instruction &in, Mask mask) {
  Mask all = 0;
  for_lanes(mask, [&](int lane) {
    Mask members = warp.get(in.operands.back(), lane);
    if (!(members >> lane & 1)) fail(LAUNCH_FAILED, "a lane is not among the members that it names");
    all |= members;
  });
  return warp.gathers(all, mask);
}

void shuffle(Warp &warp, const Instruction &in, Mask mask) {
  if (!members_are_here(warp, in, mask)) return;
  const Operand *sources = &in.operands[in.widths[0]];
  uint32_t values[LANES];
  memcpy(values, warp.row<uint32_t>(sources[0]), sizeof values);
  for_lanes(mask, [&](int lane) {
    int b = warp.get(sources[1], lane) & 31, c = warp.get(sources[2], lane), segment = c >> 8 & 31;
    int first = lane & segment, bound = first | (c & 31 & ~segment);
    int from = in.mode == UP          ? lane - b
               : in.mode == DOWN      ? lane + b
               : in.mode == BUTTERFLY ? lane ^ b
                                      : first | (b & ~segment);
    bool is_in_range = in.mode == UP ? from >= bound : from <= bound;
    if (!is_in_range) from = lane;
    // What a lane that takes no part gives is undefined. NaN shows if it is used.
    warp.set(in.operands[0], lane, mask >> from & 1 ? values[from] : ~0u);
    if (in.widths[0] == 2) warp.set(in.operands[1], lane, is_in_range);
  });
}

void vote(Warp &warp, const Instruction &in, Mask mask) {
  if (!members_are_here(warp, in, mask)) return;
  Mask all_votes = warp.where(in.operands[1]);
  for_lanes(mask, [&](int lane) {
    Mask voters = warp.get(in.operands[2], lane) & mask, votes = all_votes & voters;
    uint32_t results[] = {votes == voters, votes != 0, votes == voters || !votes, votes};
    warp.set(in.operands[0], lane, results[in.mode]);
  });
}

void elect(Warp &warp, const Instruction &in, Mask mask) {
  if (!members_are_here(warp, in, mask)) return;
  for_lanes(mask, [&](int lane) {
    int leader = __builtin_ctz(warp.get(in.operands[2], lane) & mask);
    warp.set(in.operands[0], lane, leader), warp.set(in.operands[1], lane, lane == leader);
  });
}

void active_mask(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) { warp.set(in.operands[0], lane, mask); });
}

void decode(Opcode &opcode, Instruction &in) {
  if (opcode.name == "activemask") in.handler = active_mask;
  if (opcode.name == "elect" && opcode.take("sync")) in.handler = elect;
  if (opcode.name == "shfl" && opcode.take("sync"))
    for (auto [name, mode] : {std::pair{"up", UP}, {"down", DOWN}, {"bfly", BUTTERFLY}, {"idx", INDEX}})
      if (opcode.take(name)) in.mode = mode, in.handler = shuffle;
  if (opcode.name == "vote" && opcode.take("sync"))
    for (auto [name, mode] : {std::pair{"all", ALL}, {"any", ANY}, {"uni", UNIFORM}, {"ballot", BALLOT}})
      if (opcode.take(name)) in.mode = mode, in.handler = vote;
}

const Decoder DECODER(decode);

}  // namespace
