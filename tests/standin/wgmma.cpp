// wgmma.mma_async: D (64 by N) = A (64 by K) B (K by N) + D, where K is 32 bytes. A warp has 16 rows.
#include <cstring>

#include "async_proxy.h"
#include "half.h"
#include "tensor_map.h"
#include "warpgroup.h"

namespace {

constexpr int ROWS = 16, MAX_COLUMNS = 256;

struct Half {
  using Bits = uint16_t;
  static float value(Bits bits) { return from_half(bits); }
};

struct Bfloat {
  using Bits = uint16_t;
  static float value(Bits bits) { return from_bfloat(bits); }
};

// The low 13 bits do not count.
struct Tf32 {
  using Bits = uint32_t;
  static float value(Bits bits) { return bits_as<float>(bits & 0xffffe000); }
};

// Says where the 16-byte chunks of a matrix lie. Eight that differ in the other dimension are `span` apart.
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start(field(bits, 0)), leading(field(bits, 16)), stride(field(bits, 32)), span(bits >> 62 ? 256 >> (bits >> 62) : 16) {
    if (span > 16 && bits >> 49 & 7) fail(LAUNCH_FAILED, "the stand-in knows no swizzle with a base offset");
    if (span > 16 && start % (8 * span) >= span)
      fail(ILLEGAL_ADDRESS, "a swizzled matrix is misaligned: it needs ", 8 * span, " bytes");
  }

  static uint32_t field(uint64_t bits, int first) { return (bits >> first & 0x3fff) << 4; }

  // K-major: a row of M or N has two chunks.
  uint32_t along_k(int row, int chunk) const {
    return swizzled(start + row / 8 * stride + row % 8 * span + chunk * (span == 16 ? leading : 16), span);
  }

  // MN-major: a chunk holds one k of eight rows.
  uint32_t across_k(int row, int k) const {
    if (span == 16) return start + row / 8 * stride + k / 8 * leading + k % 8 * 16;
    return swizzled(start + 2 * row / span * leading + 2 * row % span + k / 8 * stride + k % 8 * span, span);
  }

  uint32_t start, leading, stride, span;
};

// Rows of A, or columns of B.
template <class Element, int MOST>
struct Factor {
  using Bits = typename Element::Bits;
  static constexpr int DEPTH = 32 / sizeof(Bits), CHUNK = DEPTH / 2;

  void load(AsyncProxy &proxy, Descriptor matrix, bool is_transposed, int first, int count) {
    if (!is_transposed) {
      for (int row = 0; row < count; row++)
        for (int chunk = 0; chunk < 2; chunk++)
          memcpy(&bits[row][chunk * CHUNK], proxy.read(matrix.along_k(first + row, chunk), 16), 16);
      return;
    }
    for (int row = 0; row < count; row += CHUNK)
      for (int k = 0; k < DEPTH; k++) {
        auto *chunk = (const Bits *)proxy.read(matrix.across_k(first + row, k), 16);
        for (int at = 0; at < CHUNK; at++) bits[row + at][k] = chunk[at];
      }
  }

  // The fragments are those of mma.sync.
  void take(Warp &warp, std::span<const Operand> words) {
    for (int word = 0; word < 4; word++)
      for (int lane = 0; lane < LANES; lane++)
        memcpy(&bits[lane / 4 + word % 2 * 8][word / 2 * CHUNK + lane % 4 * CHUNK / 4], warp.row<uint32_t>(words[word]) + lane, 4);
  }

  Bits bits[MOST][DEPTH];
};

uint64_t uniform(Warp &warp, Operand operand) {
  for (int lane = 1; lane < LANES; lane++)
    if (warp.get(operand, lane) != warp.get(operand, 0)) fail(LAUNCH_FAILED, "a warp's lanes give different descriptors");
  return warp.get(operand, 0);
}

// The operands are D, A, B, whether D is added, the signs of A and B, and for 16-bit types whether
// each factor in shared memory is transposed.
template <class Element>
void multiply(Warp &warp, const Instruction &in, Mask) {
  constexpr int DEPTH = Factor<Element, ROWS>::DEPTH;
  require_warpgroup(warp);
  std::span operands(in.operands);
  auto sums = operands.first(in.widths[0]), left = operands.subspan(sums.size(), in.widths[1]);
  auto rest = operands.subspan(sums.size() + left.size());
  bool is_in_registers = left.size() == 4, may_transpose = rest.size() > 4;
  int columns = 2 * sums.size();

  AsyncProxy proxy(warp, Accessor::WHOLE_WARP, begin_product(warp, sums, left.first(is_in_registers ? 4 : 0)));
  Factor<Element, ROWS> a;
  Factor<Element, MAX_COLUMNS> b;
  if (is_in_registers) a.take(warp, left);
  else a.load(proxy, Descriptor(uniform(warp, left[0])), may_transpose && warp.get(rest[4], 0), warp.number % WARPGROUP_WARPS * ROWS, ROWS);
  b.load(proxy, Descriptor(uniform(warp, rest[0])), may_transpose && warp.get(rest.back(), 0), 0, columns);

  // A column of 16 sums is one vector, so that B need not be transposed.
  using Column = float __attribute__((vector_size(4 * ROWS)));
  Column a_values[DEPTH], product[MAX_COLUMNS];
  float b_values[MAX_COLUMNS * DEPTH], sign = int32_t(warp.get(rest[2], 0)) * int32_t(warp.get(rest[3], 0));
  for (int row = 0; row < ROWS; row++)
    for (int k = 0; k < DEPTH; k++) a_values[k][row] = sign * Element::value(a.bits[row][k]);
  auto *b_bits = (const typename Element::Bits *)b.bits;
  for (int at = 0; at < columns * DEPTH; at++) b_values[at] = Element::value(b_bits[at]);
  for (int column = 0; column < columns; column++) {
    Column sum = {};
    for (int k = 0; k < DEPTH; k++) sum += a_values[k] * b_values[column * DEPTH + k];
    product[column] = sum;
  }

  Mask adds = warp.where(rest[1]);
  if (adds && adds != ALL_LANES) fail(LAUNCH_FAILED, "a warp's lanes disagree on whether D is added");
  for (size_t word = 0; word < sums.size(); word++) {
    float *own = warp.row<float>(sums[word]);
    const float *part = (const float *)&product[word / 4 * 8 + word % 2] + word / 2 % 2 * 8;
    if (!adds) std::fill_n(own, LANES, 0);
    for (int row = 0; row < 8; row++)
      for (int member = 0; member < 4; member++) own[4 * row + member] += part[2 * member * ROWS + row];
  }
}

void decode(Opcode &opcode, Instruction &in) {
  if (!in.text.starts_with("wgmma.mma_async.sync.aligned.")) return;
  std::string shape = ".m64n" + std::to_string(2 * in.widths.at(0));
  if (in.widths[0] % 4 || 2 * in.widths[0] > MAX_COLUMNS) return;
  if (in.text.ends_with(shape + "k16.f32.f16.f16")) in.handler = multiply<Half>;
  if (in.text.ends_with(shape + "k16.f32.bf16.bf16")) in.handler = multiply<Bfloat>;
  if (in.text.ends_with(shape + "k8.f32.tf32.tf32")) in.handler = multiply<Tf32>;
  in.flow = Flow::WHOLE_WARP;
  opcode.modifiers.clear();
}

const Decoder DECODER(decode);

}  // namespace
