// The tensor cores' instructions, with fragments as the PTX manual lays them out.
#include "half.h"
#include "warp.h"

namespace {

// Lanes 8m to 8m + 7 name the rows of matrix m. Each lane gets one word of each matrix.
void load_matrices(Warp &warp, const Instruction &in, Mask) {
  uint64_t rows[LANES];
  for (int lane = 0; lane < LANES; lane++)
    rows[lane] = uint32_t(warp.get(in.operands[4], lane) + in.offsets[0]);
  if (warp.counters) count_shared(*warp.counters, rows, ~Mask(), 16);
  for (int lane = 0; lane < LANES; lane++) {
    if (rows[lane] % 16) fail(ILLEGAL_ADDRESS, "a matrix row is misaligned");
    memcpy(warp.row<uint32_t>(in.operands[lane / 8]) + lane % 8 * 4,
           warp.shared.read(rows[lane], 16, SharedMemory::SEVERAL), 16);
  }
}

// A word holds one TF32 factor, whose low 13 bits do not count, or two of float16.
template <int PER_WORD>
float factor(uint32_t word, int at) {
  return PER_WORD == 1 ? bits_as<float>(word & 0xffffe000) : from_half(word >> 16 * at);
}

// The operands are D (4 words), A (4), B (2) and C (4). A lane's group is lane / 4.
template <int PER_WORD>
void multiply(Warp &warp, const Instruction &in, Mask) {
  constexpr int DEPTH = 8 * PER_WORD;
  float a[16][DEPTH], b[DEPTH][8], sums[16][8];
  for (int word = 0; word < 4; word++) {
    const uint32_t *left = warp.row<uint32_t>(in.operands[4 + word]);
    const uint32_t *right = warp.row<uint32_t>(in.operands[8 + word % 2]);
    const float *start = warp.row<float>(in.operands[10 + word]);
    for (int lane = 0; lane < LANES; lane++) {
      int group = lane / 4, member = lane % 4;
      sums[group + word / 2 * 8][2 * member + word % 2] = start[lane];
      for (int at = 0; at < PER_WORD; at++) {
        a[group + word % 2 * 8][(member + word / 2 * 4) * PER_WORD + at] = factor<PER_WORD>(left[lane], at);
        if (word < 2) b[(member + word * 4) * PER_WORD + at][group] = factor<PER_WORD>(right[lane], at);
      }
    }
  }
  for (int k = 0; k < DEPTH; k++)
    for (int row = 0; row < 16; row++)
      for (int column = 0; column < 8; column++) sums[row][column] += a[row][k] * b[k][column];
  for (int word = 0; word < 4; word++)
    for (int lane = 0; lane < LANES; lane++)
      warp.row<float>(in.operands[word])[lane] = sums[lane / 4 + word / 2 * 8][lane % 4 * 2 + word % 2];
}

}  // namespace

void decode_matrix(Opcode &opcode, Instruction &in) {
  static const std::map<std::string, Handler> HANDLERS = {
      {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", load_matrices},
      {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", multiply<1>},
      {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", multiply<2>},
  };
  if (auto found = HANDLERS.find(in.text); found != HANDLERS.end()) {
    in.handler = found->second, in.flow = Flow::WHOLE_WARP;
    opcode.modifiers.clear();
  }
}
