// The tensor cores' instructions up to sm_89, with fragments as the PTX manual lays them out.
//
// One register of a warp holds a matrix of 8 rows of 16 bytes, of which lane l has word l % 4 of row l / 4.
#include "half.h"
#include "warp.h"

namespace {

enum { PLAIN, TRANSPOSED };

struct Matrix {
  uint16_t rows[8][8];

  Matrix transposed() const {
    Matrix result;
    for (int row = 0; row < 8; row++)
      for (int column = 0; column < 8; column++) result.rows[row][column] = rows[column][row];
    return result;
  }
};

void require_all(Mask mask) {
  if (mask != ALL_LANES) fail(LAUNCH_FAILED, "some lanes of the warp have exited");
}

// Lanes 8m to 8m + 7 name the rows of matrix m.
Addresses rows_of(Warp &warp, const Instruction &in, Operand base, int matrices) {
  Mask naming = ALL_LANES >> (LANES - 8 * matrices);
  Addresses rows = addresses_of(warp, base, in.offsets[0], naming, 16);
  if (in.space == Space::GENERIC)
    for (uint64_t &row : rows) row -= SHARED_WINDOW;
  count_access(warp, Space::SHARED, rows, naming, 16);
  return rows;
}

void load_matrices(Warp &warp, const Instruction &in, Mask mask) {
  require_all(mask);
  Addresses rows = rows_of(warp, in, in.operands.back(), in.widths[0]);
  Accessor by = warp.accessor(Accessor::WHOLE_WARP);
  for (int at = 0; at < in.widths[0]; at++) {
    Matrix &matrix = *warp.row<Matrix>(in.operands[at]);
    for (int row = 0; row < 8; row++) memcpy(matrix.rows[row], warp.shared.read(rows[8 * at + row], 16, by), 16);
    if (in.mode == TRANSPOSED) matrix = matrix.transposed();
  }
}

void store_matrices(Warp &warp, const Instruction &in, Mask mask) {
  require_all(mask);
  Addresses rows = rows_of(warp, in, in.operands[0], in.widths[1]);
  Accessor by = warp.accessor(Accessor::WHOLE_WARP);
  for (int at = 0; at < in.widths[1]; at++) {
    Matrix matrix = *warp.row<Matrix>(in.operands[1 + at]);
    if (in.mode == TRANSPOSED) matrix = matrix.transposed();
    for (int row = 0; row < 8; row++) memcpy(warp.shared.write(rows[8 * at + row], 16, by), matrix.rows[row], 16);
  }
}

void transpose_matrix(Warp &warp, const Instruction &in, Mask mask) {
  require_all(mask);
  *warp.row<Matrix>(in.operands[0]) = warp.row<Matrix>(in.operands[1])->transposed();
}

// The low 13 bits of a TF32 factor do not count.
float from_tf32(uint32_t word) { return bits_as<float>(word & 0xffffe000); }

// D (16 x 8) = A B + C. A's registers go down and then along k, and B's along k, with a column to a row.
// Registers 0 and 1 of C and D hold the even and the odd columns of the upper half, and 2 and 3 of the lower.
template <class Factor, float (*WIDEN)(Factor)>
void multiply(Warp &warp, const Instruction &in, Mask mask) {
  using Row = float __attribute__((vector_size(32)));  // the even columns, and then the odd ones
  constexpr int DEPTH = 16 / sizeof(Factor);
  require_all(mask);
  const Operand *d = &in.operands[0], *a = d + 4, *b = a + in.widths[1], *c = b + in.widths[2];
  auto widen = [&](Operand from, float *to) {
    const Factor *factors = warp.row<Factor>(from);
    for (int at = 0; at < 8 * DEPTH; at++) to[at] = WIDEN(factors[at]);
  };
  float sums[16][8];
  for (int word = 0; word < 4; word++)
    for (int row = 0; row < 8; row++)
      memcpy(&sums[word / 2 * 8 + row][word % 2 * 4], warp.row<float>(c[word]) + 4 * row, 16);
  for (int step = 0; step < in.widths[2]; step++) {
    float left[16 * DEPTH], columns[8 * DEPTH];
    widen(a[2 * step], left), widen(a[2 * step + 1], left + 8 * DEPTH), widen(b[step], columns);
    Row right[DEPTH];
    for (int k = 0; k < DEPTH; k++) {
      auto at = [&](int column) { return columns[column * DEPTH + k]; };
      right[k] = Row{at(0), at(2), at(4), at(6), at(1), at(3), at(5), at(7)};
    }
    for (int row = 0; row < 16; row++) {
      Row sum;
      memcpy(&sum, sums[row], sizeof sum);
      for (int k = 0; k < DEPTH; k++) sum += left[row * DEPTH + k] * right[k];
      memcpy(sums[row], &sum, sizeof sum);
    }
  }
  for (int word = 0; word < 4; word++)
    for (int row = 0; row < 8; row++)
      memcpy(warp.row<float>(d[word]) + 4 * row, &sums[word / 2 * 8 + row][word % 2 * 4], 16);
}

uint32_t dot_of_bytes(uint32_t a, uint32_t b) {
  uint32_t total = 0;
  for (int shift = 0; shift < 32; shift += 8) total += uint8_t(a >> shift) * int8_t(b >> shift);
  return total;
}

uint32_t differing_bits(uint32_t a, uint32_t b) { return std::popcount(a ^ b); }

// The same for integers, over eight words of k.
template <uint32_t (*DOT)(uint32_t, uint32_t), bool SATURATES = false>
void multiply_words(Warp &warp, const Instruction &in, Mask mask) {
  require_all(mask);
  const Operand *d = &in.operands[0], *a = d + 4, *b = a + 4, *c = b + 2;
  uint32_t sums[4][LANES];
  for (int word = 0; word < 4; word++)
    for (int lane = 0; lane < LANES; lane++) {
      int row = lane / 4, column = lane % 4 * 2 + word % 2;
      int64_t sum = warp.row<int32_t>(c[word])[lane];
      for (int k = 0; k < 8; k++)
        sum += int32_t(DOT(warp.row<uint32_t>(a[k / 4 * 2 + word / 2])[4 * row + k % 4],
                           warp.row<uint32_t>(b[k / 4])[4 * column + k % 4]));
      sums[word][lane] = SATURATES ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
    }
  for (int word = 0; word < 4; word++) memcpy(warp.row<uint32_t>(d[word]), sums[word], sizeof sums[word]);
}

Handler integer_multiplier(Opcode &opcode) {
  Type a = opcode.types[1], b = opcode.types[2];
  if (!opcode.take("row") || !opcode.take("col")) return nullptr;
  if (a.bits == 1)
    return opcode.take("m16n8k256") && opcode.take("xor") && opcode.take("popc") ? multiply_words<differing_bits> : nullptr;
  bool is_mixed = a.kind == 'u' && b.kind == 's' && a.bits == 8 && b.bits == 8;
  if (!is_mixed || !opcode.take("m16n8k32")) return nullptr;
  return opcode.take("satfinite") ? multiply_words<dot_of_bytes, true> : multiply_words<dot_of_bytes>;
}

Handler multiplier(Opcode &opcode) {
  if (opcode.types.size() == 4 && opcode.types[0].kind == 's') return integer_multiplier(opcode);
  auto is_float32 = [](Type type) { return type.kind == 'f' && type.bits == 32; };
  if (opcode.types.size() != 4 || !is_float32(opcode.types[0]) || !is_float32(opcode.types[3])) return nullptr;
  if (!opcode.take("row") || !opcode.take("col")) return nullptr;
  char kind = opcode.types[1].kind;
  if (kind == 't') return opcode.take_any({"m16n8k4", "m16n8k8"}) ? multiply<uint32_t, from_tf32> : nullptr;
  if (!opcode.take_any({"m16n8k8", "m16n8k16"})) return nullptr;
  return kind == 'B' ? multiply<uint16_t, from_bfloat> : multiply<uint16_t, from_half>;
}

void decode(Opcode &opcode, Instruction &in) {
  if (!opcode.take("sync") || !opcode.take("aligned")) return;
  in.flow = Flow::WHOLE_WARP;
  if (opcode.name == "mma") in.handler = multiplier(opcode);
  if (!opcode.take("m8n8") || in.type.bits != 16) return;
  in.mode = opcode.take("trans") ? TRANSPOSED : PLAIN, in.space = opcode.take_space();
  opcode.take_any({"x1", "x2", "x4"});
  if (opcode.name == "ldmatrix") in.handler = load_matrices;
  if (opcode.name == "stmatrix") in.handler = store_matrices;
  if (opcode.name == "movmatrix") in.handler = transpose_matrix;
}

const Decoder DECODER(decode);

}  // namespace
