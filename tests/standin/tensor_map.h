// What the stand-in keeps in a CUtensorMap, whose 128 bytes are opaque to all but the driver.
#pragma once

#include <cstdint>

struct TensorMap {
  static constexpr unsigned MAX_RANK = 5;
  static constexpr uint32_t SEAL = 0x746d6170;

  uint64_t address;
  uint64_t quirks;  // only bit 21, which some drivers set and callers clear; copies ignore it

  // Dimensions go innermost first: C, W, H, N.
  uint64_t extents[MAX_RANK];
  uint64_t strides[MAX_RANK - 1];  // in bytes, from the second dimension on
  uint16_t box[MAX_RANK];          // for im2col: channels, and pixels
  int16_t lower[MAX_RANK - 2], upper[MAX_RANK - 2];
  uint8_t steps[MAX_RANK];
  uint8_t rank, element_bytes;
  uint8_t span;  // of the swizzle, in bytes; 16 for none
  bool is_im2col, rounds_to_tf32;
  uint32_t seal;

  unsigned row_bytes() const { return box[0] * element_bytes; }
};

static_assert(sizeof(TensorMap) == 128);

// The bits in which im2col's corners and offsets must fit.
constexpr int im2col_bits(int rank) { return 16 / (rank - 2); }

// Within each `span` bytes, 16-byte chunks change places by bits 7 and up of their shared address.
constexpr uint32_t swizzled(uint32_t address, uint32_t span) {
  return address ^ (address >> 7 & (span / 16 - 1)) << 4;
}
