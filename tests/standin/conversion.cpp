// cvt, and the forms of mov that join and split registers.
#include <cfenv>

#include "half.h"
#include "warp.h"

namespace {

constexpr int NO_ROUNDING = -1;

// long double holds every value of every type exactly.
long double value_of(uint64_t bits, Type type) {
  int spare = 64 - type.bits;
  if (type.kind == 's') return int64_t(bits << spare) >> spare;
  if (type.kind != 'f') return bits << spare >> spare;
  return type.bits == 16 ? from_half(bits) : type.bits == 32 ? bits_as<float>(bits) : bits_as<double>(bits);
}

uint64_t float_bits(long double value, Type type) {
  if (type.bits == 16) return to_half(value);
  return type.bits == 32 ? bits_as<uint32_t>(float(value)) : bits_as<uint64_t>(double(value));
}

// Floats that do not fit are clamped, and NaN becomes 0.
uint64_t integer_bits(long double value, Type type) {
  long double limit = std::ldexp(1.0L, type.bits - (type.kind == 's'));
  value = std::isnan(value) ? 0 : std::clamp(value, type.kind == 's' ? -limit : 0, limit - 1);
  return value < 0 ? uint64_t(int64_t(value)) : uint64_t(value);
}

long double to_whole(long double value, int rounding) {
  switch (rounding) {
    case FE_TONEAREST: return std::nearbyint(value);
    case FE_TOWARDZERO: return std::trunc(value);
    case FE_DOWNWARD: return std::floor(value);
    case FE_UPWARD: return std::ceil(value);
    default: return value;
  }
}

void convert_float(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    long double value = to_whole(value_of(warp.get(in.operands[1], lane), in.source_type), in.mode);
    if (in.saturates) value = value > 0 ? std::min(value, 1.0L) : 0;
    warp.set(in.operands[0], lane, (in.type.kind == 'f' ? float_bits : integer_bits)(value, in.type));
  });
}

uint64_t extended(uint64_t bits, Type type) {
  int spare = 64 - type.bits;
  return type.kind == 's' ? uint64_t(int64_t(bits << spare) >> spare) : bits << spare >> spare;
}

void convert_integer(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    uint64_t value = extended(warp.get(in.operands[1], lane), in.source_type);
    warp.set(in.operands[0], lane, extended(value, in.type));
  });
}

// To the nearest, and ties away from zero.
void round_to_tf32(Warp &warp, const Instruction &in, Mask mask) {
  uint32_t *to = warp.row<uint32_t>(in.operands[0]), *from = warp.row<uint32_t>(in.operands[1]);
  for (int lane = 0; lane < LANES; lane++) {
    bool is_finite = (from[lane] & 0x7f800000) != 0x7f800000;
    uint32_t rounded = is_finite ? (from[lane] + 0x1000) & 0xffffe000 : from[lane];
    to[lane] = mask >> lane & 1 ? rounded : to[lane];
  }
}

// The lowest part comes first.
void join(Warp &warp, const Instruction &in, Mask mask) {
  int parts = in.operands.size() - 1;
  Type part{'u', in.type.bits / parts};
  for_lanes(mask, [&](int lane) {
    uint64_t whole = 0;
    for (int at = 0; at < parts; at++)
      whole |= extended(warp.get(in.operands[1 + at], lane), part) << at * part.bits;
    warp.set(in.operands[0], lane, whole);
  });
}

void split(Warp &warp, const Instruction &in, Mask mask) {
  int parts = in.operands.size() - 1;
  for_lanes(mask, [&](int lane) {
    uint64_t whole = warp.get(in.operands.back(), lane);
    for (int at = 0; at < parts; at++) warp.set(in.operands[at], lane, whole >> at * in.type.bits / parts);
  });
}

}  // namespace

int take_rounding(Opcode &opcode, const std::string &suffix, int otherwise) {
  const std::pair<const char *, int> MODES[] = {
      {"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}};
  for (auto [name, mode] : MODES)
    if (opcode.take(name + suffix)) return mode;
  return otherwise;
}

void decode_conversion(Opcode &opcode, Instruction &in) {
  if (opcode.name == "mov" && in.operands.size() > 2) in.handler = in.starts_with_vector ? split : join;
  if (opcode.name != "cvt" || in.operands.size() != 2) return;
  if (opcode.take("rna") && opcode.take("tf32")) {
    in.handler = round_to_tf32;
  } else if (in.type.kind == 'f' || in.source_type.kind == 'f') {
    opcode.take("rn");
    in.mode = take_rounding(opcode, "i", NO_ROUNDING), in.saturates = opcode.take("sat");
    in.handler = convert_float;
  } else {
    in.handler = convert_integer;
  }
}
