// Arithmetic on integers, bits and predicates.
#include <bit>

#include "lanewise.h"

namespace {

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
template <int PARTS, class T, class B>
T dot_product(T a, B b, T total) {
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

uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int entry = 0; entry < 8; entry++)
    result |= -(table >> entry & 1) & (entry & 4 ? a : ~a) & (entry & 2 ? b : ~b) & (entry & 1 ? c : ~c);
  return result;
}

template <class T>
T reverse_bits(T a) {
  T result = 0;
  for (size_t at = 0; at < 8 * sizeof(T); at++, a >>= 1) result = result << 1 | (a & 1);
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
      {"mad.hi", LANEWISE((T a, T b, T c), T((Wide(a) * b >> BITS) + c))},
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
  if constexpr (BITS < 64)
    own = own + Handlers{
        {"mul.wide", LANEWISE((T a, T b), Wide(Wide(a) * b))},
        {"mad.wide", LANEWISE((T a, T b, Wide c), Wide(Wide(a) * b + c))},
    };
  if constexpr (BITS == 32)
    own = own + Handlers{
        {"dp2a.lo", LANEWISE((T a, T b, T c), dot_product<2>(a, b, c))},
        {"dp2a.hi", LANEWISE((T a, T b, T c), dot_product<2>(a, T(b >> 16), c))},
        {"dp4a", LANEWISE((T a, T b, T c), dot_product<4>(a, b, c))},
    };
  if constexpr (std::is_unsigned_v<T>)
    own = own + Handlers{
        {"popc", LANEWISE((T a), uint32_t(std::popcount(a)))},
        {"clz", LANEWISE((T a), uint32_t(std::countl_zero(a)))},
        {"bfind", LANEWISE((T a), uint32_t(std::bit_width(a) - 1))},
        {"bfind.shiftamt", LANEWISE((T a), uint32_t(a ? std::countl_zero(a) : -1))},
        {"brev", LANEWISE((T a), reverse_bits(a))},
        {"setp.lo", LANEWISE((T a, T b), a < b)},
        {"setp.ls", LANEWISE((T a, T b), a <= b)},
        {"setp.hi", LANEWISE((T a, T b), a > b)},
        {"setp.hs", LANEWISE((T a, T b), a >= b)},
    };
  if constexpr (std::is_same_v<T, uint32_t>)
    own = own + Handlers{
        {"prmt", LANEWISE((T a, T b, T c), permute_bytes(a, b, c))},
        {"lop3", LANEWISE((T a, T b, T c, T table), look_up_bits(a, b, c, table))},
        {"shf.l.wrap", LANEWISE((T a, T b, T n), T((Wide(b) << 32 | a) << n % 32 >> 32))},
        {"shf.r.wrap", LANEWISE((T a, T b, T n), T((Wide(b) << 32 | a) >> n % 32))},
        {"shf.l.clamp", LANEWISE((T a, T b, T n), T((Wide(b) << 32 | a) << std::min(n, BITS) >> 32))},
        {"shf.r.clamp", LANEWISE((T a, T b, T n), T((Wide(b) << 32 | a) >> std::min(n, BITS)))},
    };
  return own + comparisons<T>();
}

// Of a signed operand and an unsigned one.
template <class A, class B>
Handlers dots() {
  return {
      {"dp2a.lo", LANEWISE((A a, B b, A c), dot_product<2>(a, b, c))},
      {"dp2a.hi", LANEWISE((A a, B b, A c), dot_product<2>(a, B(b >> 16), c))},
      {"dp4a", LANEWISE((A a, B b, A c), dot_product<4>(a, b, c))},
  };
}

// A predicate is the lowest bit of a word, so the bitwise ops serve it too.
void decode(Opcode &opcode, Instruction &in) {
  static const Handlers SIGNED[] = {
      integers<int16_t, int32_t>(), integers<int32_t, int64_t>(), integers<int64_t, __int128>()};
  static const Handlers UNSIGNED[] = {
      integers<uint16_t, uint32_t>(), integers<uint32_t, uint64_t>(), integers<uint64_t, unsigned __int128>()};
  Type type = in.type;
  if (opcode.name.starts_with("dp") && type.kind != in.source_type.kind)
    in.handler = take_handler(type.kind == 's' ? dots<int32_t, uint32_t>() : dots<uint32_t, int32_t>(), opcode);
  if (type.is_float() || type.bits < 16 || type.bits > 64 || type.kind != in.source_type.kind) return;
  if (opcode.name == "mov" && in.operands.size() > 2) return;
  if (opcode.name == "setp" && in.operands.size() > 3) return;
  in.handler = take_handler((type.kind == 's' ? SIGNED : UNSIGNED)[type.bits / 32], opcode);
}

const Decoder DECODER(decode);

}  // namespace
