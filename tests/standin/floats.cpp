// Arithmetic on floats.
#include <cfenv>

#include "half.h"
#include "lanewise.h"

namespace {

// The approximate forms are exact here, so tests cannot see their few last bits of error.
template <class T>
Handlers floats() {
  Handlers own = {
      {"add", LANEWISE((T a, T b), a + b)},
      {"sub", LANEWISE((T a, T b), a - b)},
      {"mul", LANEWISE((T a, T b), a * b)},
      {"fma", LANEWISE((T a, T b, T c), std::fma(a, b, c))},
      {"div", LANEWISE((T a, T b), a / b)},
      {"rcp", LANEWISE((T a), 1 / a)},
      {"neg", LANEWISE((T a), -a)},
      {"abs", LANEWISE((T a), std::fabs(a))},
      {"min", LANEWISE((T a, T b), std::fmin(a, b))},
      {"max", LANEWISE((T a, T b), std::fmax(a, b))},
      {"min.NaN", LANEWISE((T a, T b), a != a || b != b ? a + b : std::fmin(a, b))},
      {"max.NaN", LANEWISE((T a, T b), a != a || b != b ? a + b : std::fmax(a, b))},
      {"copysign", LANEWISE((T a, T b), std::copysign(b, a))},
      {"sqrt", LANEWISE((T a), std::sqrt(a))},
      {"rsqrt", LANEWISE((T a), 1 / std::sqrt(a))},
      {"ex2", LANEWISE((T a), std::exp2(a))},
      {"lg2", LANEWISE((T a), std::log2(a))},
      {"sin", LANEWISE((T a), std::sin(a))},
      {"cos", LANEWISE((T a), std::cos(a))},
      {"tanh", LANEWISE((T a), std::tanh(a))},
      {"testp.finite", LANEWISE((T a), std::isfinite(a))},
      {"testp.infinite", LANEWISE((T a), std::isinf(a))},
      {"setp.equ", LANEWISE((T a, T b), !(a < b || a > b))},
      {"setp.neu", LANEWISE((T a, T b), a != b)},
      {"setp.ltu", LANEWISE((T a, T b), !(a >= b))},
      {"setp.leu", LANEWISE((T a, T b), !(a > b))},
      {"setp.gtu", LANEWISE((T a, T b), !(a <= b))},
      {"setp.geu", LANEWISE((T a, T b), !(a < b))},
      {"setp.num", LANEWISE((T a, T b), a == a && b == b)},
      {"setp.nan", LANEWISE((T a, T b), a != a || b != b)},
  };
  return own + comparisons<T>();
}

void with_rounding(Warp &warp, const Instruction &in, Mask mask) {
  fesetround(in.mode);
  in.inner(warp, in, mask);
  fesetround(FE_TONEAREST);
}

// Runs the float64 handler, in scratch rows, on each of the 16-bit floats that a register holds.
void on_halves(Warp &warp, const Instruction &in, Mask mask) {
  bool is_bfloat = in.type.kind == 'B', is_test = in.text.starts_with("setp");
  Instruction wide;
  for (size_t at = 0; at < in.operands.size(); at++) wide.operands.push_back(Kernel::scratch(at));
  uint32_t results[LANES] = {};
  for (int part = 0; part < in.type.count; part++) {
    for (size_t at = 1; at < in.operands.size(); at++)
      for (int lane = 0; lane < LANES; lane++) {
        uint16_t bits = warp.get(in.operands[at], lane) >> 16 * part;
        warp.row<double>(wide.operands[at])[lane] = is_bfloat ? from_bfloat(bits) : from_half(bits);
      }
    if (is_test) wide.operands[0] = in.operands[0];
    in.inner(warp, wide, mask);
    if (is_test) return;
    for_lanes(mask, [&](int lane) {
      float value = rounded_to_odd(warp.row<double>(wide.operands[0])[lane]);
      results[lane] |= uint32_t(is_bfloat ? to_bfloat(value) : to_half(value)) << 16 * part;
    });
  }
  for_lanes(mask, [&](int lane) { warp.set(in.operands[0], lane, results[lane]); });
}

void decode(Opcode &opcode, Instruction &in) {
  static const Handlers SINGLES = floats<float>(), DOUBLES = floats<double>();
  if (!in.type.is_float() || opcode.types.size() != 1) return;
  if ((opcode.name == "mov" && in.operands.size() > 2) || (opcode.name == "setp" && in.operands.size() > 3)) return;
  in.mode = opcode.take_rounding("", FE_TONEAREST);
  opcode.take_any({"approx", "full"}), opcode.take("ftz");
  in.inner = take_handler(in.type.bits == 32 ? SINGLES : DOUBLES, opcode);
  if (in.inner) in.handler = in.type.bits == 16 ? on_halves : in.mode == FE_TONEAREST ? in.inner : with_rounding;
}

const Decoder DECODER(decode);

}  // namespace
