// Instructions that compute each lane's result from that lane's operands.
#include <cfenv>
#include <utility>

#include "half.h"
#include "warp.h"

namespace {

template <class T>
using Word = std::conditional_t<sizeof(T) >= 4, T, uint32_t>;

// Makes a handler of a function of one lane. It computes all lanes, and keeps the active ones.
template <class Function, class Result, class... Arguments>
struct Lanewise {
  static void run(Warp &warp, const Instruction &in, Mask mask) {
    compute(warp, in, mask, std::index_sequence_for<Arguments...>());
  }

  template <size_t... AT>
  static void compute(Warp &warp, const Instruction &in, Mask mask, std::index_sequence<AT...>) {
    Word<Result> results[LANES], *target = warp.row<Word<Result>>(in.operands[0]);
    [&](const Word<Arguments> *...rows) {
      for (int lane = 0; lane < LANES; lane++) results[lane] = Function()(Arguments(rows[lane])...);
    }(warp.row<Word<Arguments>>(in.operands[1 + AT])...);
    if (mask == ~Mask()) memcpy(target, results, sizeof results);
    else for_lanes(mask, [&](int lane) { target[lane] = results[lane]; });
  }
};

template <class Function, class Result, class... Arguments>
Handler handler_of(Function, Result (*)(Arguments...)) {
  return Lanewise<Function, Result, Arguments...>::run;
}

template <class Function>
Handler lanewise(Function function) { return handler_of(function, +function); }

#define LANEWISE(parameters, ...) lanewise([] parameters { return __VA_ARGS__; })

using Handlers = std::map<std::string, Handler>;

template <class T>
Handlers comparisons() {
  return {
      {"mov", LANEWISE((T a), a)},
      {"selp", LANEWISE((T a, T b, uint32_t p), p & 1 ? a : b)},
      {"setp.eq", LANEWISE((T a, T b), a == b)},
      {"setp.ne", LANEWISE((T a, T b), a < b || a > b)},
      {"setp.lt", LANEWISE((T a, T b), a < b)},
      {"setp.le", LANEWISE((T a, T b), a <= b)},
      {"setp.gt", LANEWISE((T a, T b), a > b)},
      {"setp.ge", LANEWISE((T a, T b), a >= b)},
  };
}

template <class T>
T low_bits(uint32_t count) { return count >= 8 * sizeof(T) ? T(~T()) : T((uint64_t(1) << count) - 1); }

template <class T>
T extract_field(T a, uint32_t start, uint32_t length) {
  constexpr uint32_t BITS = 8 * sizeof(T);
  start &= 0xff, length &= 0xff;
  T field = a >> std::min(start, BITS - 1) & (start < BITS || a < 0 ? low_bits<T>(length) : 0);
  bool is_negative = std::is_signed_v<T> && length && length < BITS && field >> (length - 1) & 1;
  return is_negative ? field | ~low_bits<T>(length) : field;
}

template <class T>
T insert_field(T a, T b, uint32_t start, uint32_t length) {
  if ((start &= 0xff) >= 8 * sizeof(T)) return b;
  T field = low_bits<T>(length & 0xff) << start;
  return (b & ~field) | (a << start & field);
}

// Of the equal parts of `a` and the low bytes of `b`.
template <int PARTS, class T>
T dot_product(T a, T b, T total) {
  for (int at = 0; at < PARTS; at++)
    total += extract_field(a, at * 32 / PARTS, 32 / PARTS) * extract_field(b, at * 8, 8);
  return total;
}

uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int at = 0; at < 4; at++, selectors >>= 4) {
    uint8_t byte = (uint64_t(b) << 32 | a) >> 8 * (selectors & 7);
    result |= uint32_t(selectors & 8 ? (byte & 0x80 ? 0xff : 0) : byte) << 8 * at;
  }
  return result;
}

// Overflow wraps, as the build's -fwrapv has it. Division by zero gives anything, but never traps.
template <class T, class Wide>
Handlers integers() {
  static constexpr uint32_t BITS = 8 * sizeof(T);
  Handlers own = {
      {"add", LANEWISE((T a, T b), T(a + b))},
      {"sub", LANEWISE((T a, T b), T(a - b))},
      {"mul.lo", LANEWISE((T a, T b), T(a * b))},
      {"mul.hi", LANEWISE((T a, T b), T(Wide(a) * b >> BITS))},
      {"mad.lo", LANEWISE((T a, T b, T c), T(a * b + c))},
      {"div", LANEWISE((T a, T b), T(b ? Wide(a) / b : -1))},
      {"rem", LANEWISE((T a, T b), T(b ? Wide(a) % b : -1))},
      {"neg", LANEWISE((T a), T(-a))},
      {"abs", LANEWISE((T a), T(a < 0 ? -a : a))},
      {"min", LANEWISE((T a, T b), a < b ? a : b)},
      {"max", LANEWISE((T a, T b), a < b ? b : a)},
      {"and", LANEWISE((T a, T b), T(a & b))},
      {"or", LANEWISE((T a, T b), T(a | b))},
      {"xor", LANEWISE((T a, T b), T(a ^ b))},
      {"not", LANEWISE((T a), T(~a))},
      {"shl", LANEWISE((T a, uint32_t n), T(n < BITS ? a << n : 0))},
      {"shr", LANEWISE((T a, uint32_t n), T(n < BITS ? a >> n : -(a < 0)))},
      {"bfe", LANEWISE((T a, uint32_t at, uint32_t n), extract_field(a, at, n))},
      {"bfi", LANEWISE((T a, T b, uint32_t at, uint32_t n), insert_field(a, b, at, n))},
  };
  if constexpr (BITS < 64) {
    own["mul.wide"] = LANEWISE((T a, T b), Wide(Wide(a) * b));
    own["mad.wide"] = LANEWISE((T a, T b, Wide c), Wide(Wide(a) * b + c));
  }
  if constexpr (BITS == 32) {
    own["dp2a.lo"] = LANEWISE((T a, T b, T c), dot_product<2>(a, b, c));
    own["dp2a.hi"] = LANEWISE((T a, T b, T c), dot_product<2>(a, T(b >> 16), c));
    own["dp4a"] = LANEWISE((T a, T b, T c), dot_product<4>(a, b, c));
  }
  if constexpr (std::is_same_v<T, uint32_t>) {
    own["prmt"] = LANEWISE((T a, T b, T c), permute_bytes(a, b, c));
    own["shf.l.wrap"] = LANEWISE((T a, T b, T n), T((Wide(b) << 32 | a) << n % 32 >> 32));
    own["shf.r.wrap"] = LANEWISE((T a, T b, T n), T((Wide(b) << 32 | a) >> n % 32));
  }
  own.merge(comparisons<T>());
  return own;
}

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
      {"copysign", LANEWISE((T a, T b), std::copysign(b, a))},
      {"sqrt", LANEWISE((T a), std::sqrt(a))},
      {"rsqrt", LANEWISE((T a), 1 / std::sqrt(a))},
      {"ex2", LANEWISE((T a), std::exp2(a))},
      {"lg2", LANEWISE((T a), std::log2(a))},
      {"setp.equ", LANEWISE((T a, T b), !(a < b || a > b))},
      {"setp.neu", LANEWISE((T a, T b), a != b)},
      {"setp.ltu", LANEWISE((T a, T b), !(a >= b))},
      {"setp.leu", LANEWISE((T a, T b), !(a > b))},
      {"setp.gtu", LANEWISE((T a, T b), !(a <= b))},
      {"setp.geu", LANEWISE((T a, T b), !(a < b))},
      {"setp.num", LANEWISE((T a, T b), a == a && b == b)},
      {"setp.nan", LANEWISE((T a, T b), a != a || b != b)},
  };
  own.merge(comparisons<T>());
  return own;
}

// A predicate is the lowest bit of a word, so the bitwise ops serve it too.
const Handlers *handlers_for(Type type) {
  static const std::map<std::pair<char, int>, Handlers> BY_TYPE = {
      {{'s', 16}, integers<int16_t, int32_t>()},  {{'u', 16}, integers<uint16_t, uint32_t>()},
      {{'s', 32}, integers<int32_t, int64_t>()},  {{'u', 32}, integers<uint32_t, uint64_t>()},
      {{'s', 64}, integers<int64_t, __int128>()}, {{'u', 64}, integers<uint64_t, unsigned __int128>()},
      {{'f', 32}, floats<float>()},               {{'f', 64}, floats<double>()},
  };
  auto found = BY_TYPE.find({type.kind == 'b' || type.kind == 'p' ? 'u' : type.kind, type.bits});
  return found == BY_TYPE.end() ? nullptr : &found->second;
}

void with_rounding(Warp &warp, const Instruction &in, Mask mask) {
  fesetround(in.mode);
  in.inner(warp, in, mask);
  fesetround(FE_TONEAREST);
}

}  // namespace

void decode_arithmetic(Opcode &opcode, Instruction &in) {
  const Handlers *handlers = handlers_for(in.type);
  bool mixes_types = in.type.kind != in.source_type.kind;
  if (!handlers || mixes_types || (opcode.name == "mov" && in.operands.size() > 2)) return;
  Opcode rest = opcode;
  int rounding = take_rounding(rest, "", FE_TONEAREST);
  for (auto looseness : {"approx", "full", "ftz"}) rest.take(looseness);
  for (const std::string &modifier : rest.modifiers) rest.name += "." + modifier;
  if (auto found = handlers->find(rest.name); found != handlers->end()) {
    in.inner = found->second, in.mode = rounding;
    in.handler = rounding == FE_TONEAREST ? in.inner : with_rounding;
    opcode.modifiers.clear();
  }
}
