// Sums of several words, as sin and cos reduce a large argument with.
#include "warp.h"

namespace {

enum { SUBTRACTS = 1, MULTIPLIES = 2, TAKES_HIGH = 4, READS_CARRY = 8, WRITES_CARRY = 16 };

struct Carries : Extension {
  Mask lanes = 0;
};

void add_with_carry(Warp &warp, const Instruction &in, Mask mask) {
  Mask &carries = warp.state<Carries>().lanes;
  for_lanes(mask, [&](int lane) {
    uint64_t a = warp.get(in.operands[1], lane), b = warp.get(in.operands.back(), lane);
    if (in.mode & MULTIPLIES) a = uint32_t(a * warp.get(in.operands[2], lane) >> (in.mode & TAKES_HIGH ? 32 : 0));
    if (in.mode & READS_CARRY) b += carries >> lane & 1;
    uint64_t result = in.mode & SUBTRACTS ? a - b : a + b;
    warp.set(in.operands[0], lane, result);
    if (in.mode & WRITES_CARRY) carries = (carries & ~(1u << lane)) | (result >> 32 & 1) << lane;
  });
}

void decode(Opcode &opcode, Instruction &in) {
  if (in.type.kind != 'u' || in.type.bits != 32) return;
  for (auto [name, mode] : {std::pair<std::string, int>{"add", 0}, {"sub", SUBTRACTS}, {"mad", MULTIPLIES}}) {
    if (!opcode.name.starts_with(name)) continue;
    in.mode = mode | (opcode.name == name + "c") * READS_CARRY | opcode.take("cc") * WRITES_CARRY;
    if (!opcode.take("lo") && opcode.take("hi")) in.mode |= TAKES_HIGH;
    if (in.mode & (READS_CARRY | WRITES_CARRY)) in.handler = add_with_carry;
  }
}

const Decoder DECODER(decode);

}  // namespace
