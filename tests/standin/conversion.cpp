// cvt, and the forms of mov that join and split registers.
#include <cfenv>

#include "half.h"
#include "lanewise.h"

namespace {

constexpr int NO_ROUNDING = -1;

// long double holds every value of every type exactly.
long double value_of(uint64_t bits, Type type) {
  int spare = 64 - type.bits;
  if (type.kind == 's') return int64_t(bits << spare) >> spare;
  if (!type.is_float()) return bits << spare >> spare;
  if (type.kind == 'B') return from_bfloat(bits);
  return type.bits == 16 ? from_half(bits) : type.bits == 32 ? bits_as<float>(bits) : bits_as<double>(bits);
}

uint64_t float_bits(long double value, Type type) {
  if (type.bits == 16) return (type.kind == 'B' ? to_bfloat : to_half)(rounded_to_odd(value));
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

template <bool SATURATES>
void convert_float(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    long double value = to_whole(value_of(warp.get(in.operands[1], lane), in.source_type), in.mode);
    if (SATURATES) value = value > 0 ? std::min(value, 1.0L) : 0;
    warp.set(in.operands[0], lane, (in.type.is_float() ? float_bits : integer_bits)(value, in.type));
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

// `half_way` is 0x1000 to take ties away from zero, 1 less plus the last kept bit for even, or 0 to truncate.
uint32_t to_tf32(uint32_t bits, uint32_t half_way) {
  bool is_finite = (bits & 0x7f800000) != 0x7f800000;
  return is_finite ? (bits + half_way) & 0xffffe000 : bits;
}

// Those that kernels spend time in, or that have no general form, by their whole opcode.
Handler common_conversion(const std::string &text) {
  using U = uint32_t;
  static const Handlers HANDLERS = {
      {"cvt.s64.s32", LANEWISE((U a), int64_t(int32_t(a)))},
      {"cvt.u64.u32", LANEWISE((U a), uint64_t(a))},
      {"cvt.u32.u64", LANEWISE((uint64_t a), U(a))},
      {"cvt.f32.f16", LANEWISE((uint16_t a), from_half(a))},
      {"cvt.f32.bf16", LANEWISE((uint16_t a), from_bfloat(a))},
      {"cvt.rn.f16.f32", LANEWISE((float a), to_half(a))},
      {"cvt.rn.bf16.f32", LANEWISE((float a), to_bfloat(a))},
      {"cvt.rn.f16x2.f32", LANEWISE((float a, float b), U(to_half(a)) << 16 | to_half(b))},
      {"cvt.rn.bf16x2.f32", LANEWISE((float a, float b), U(to_bfloat(a)) << 16 | to_bfloat(b))},
      {"cvt.rna.tf32.f32", LANEWISE((U a), to_tf32(a, 0x1000))},
      {"cvt.rn.tf32.f32", LANEWISE((U a), to_tf32(a, 0xfff + (a >> 13 & 1)))},
      {"cvt.rz.tf32.f32", LANEWISE((U a), to_tf32(a, 0))},
  };
  for (auto [known, handler] : HANDLERS)
    if (known == text) return handler;
  return nullptr;
}

void split_halves(Warp &warp, const Instruction &in, Mask mask) {
  uint32_t *low = warp.row<uint32_t>(in.operands[0]), *high = warp.row<uint32_t>(in.operands[1]), whole[LANES];
  memcpy(whole, warp.row<uint32_t>(in.operands[2]), sizeof whole);
  for (int lane = 0; lane < LANES; lane++) low[lane] = mask >> lane & 1 ? whole[lane] : low[lane];
  for (int lane = 0; lane < LANES; lane++) high[lane] = mask >> lane & 1 ? whole[lane] >> 16 : high[lane];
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

void decode(Opcode &opcode, Instruction &in) {
  if (opcode.name == "mov" && in.operands.size() == 3 && in.type.bits == 32)
    in.handler = in.widths[0] > 1 ? split_halves : LANEWISE((uint16_t low, uint32_t high), high << 16 | low);
  else if (opcode.name == "mov" && in.operands.size() > 2)
    in.handler = in.widths[0] > 1 ? split : join;
  if (opcode.name != "cvt") return;
  // A register may be wider than its type.
  bool fits = in.operands[0].is_wide == (in.type.bits == 64) && in.operands[1].is_wide == (in.source_type.bits == 64);
  if (fits && (in.handler = common_conversion(in.text))) return opcode.modifiers.clear();
  if (in.operands.size() != 2 || in.type.kind == 't') return;
  if (in.type.is_float() || in.source_type.is_float()) {
    opcode.take("rn"), opcode.take("ftz");
    in.mode = opcode.take_rounding("i", NO_ROUNDING);
    in.handler = opcode.take("sat") && in.type.is_float() ? convert_float<true> : convert_float<false>;
  } else {
    in.handler = convert_integer;
  }
}

const Decoder DECODER(decode);

}  // namespace
