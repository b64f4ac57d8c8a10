// How well one access by a warp suits the memory system.
#include "warp.h"

namespace {

constexpr int SECTOR = 32, BANKS = 32;

// Leaves the distinct values at the front, and gives their count.
int distinct(uint64_t *values, int count) {
  std::sort(values, values + count);
  return std::unique(values, values + count) - values;
}

// A sector that several lanes read is moved once, and no access counts for more than it moves.
void count_global(Counters &counters, const Addresses &addresses, Mask mask, int size) {
  uint64_t sectors[LANES];
  int lanes = 0;
  for_lanes(mask, [&](int lane) { sectors[lanes++] = addresses[lane] / SECTOR; });
  int moved = SECTOR * distinct(sectors, lanes);
  counters.sector_bytes += moved;
  counters.global_bytes += std::min(lanes * size, moved);
}

// Lanes go in groups that ask for 128 bytes. A bank gives one word in each pass.
void count_shared(Counters &counters, const Addresses &addresses, Mask mask, int size) {
  int words = std::max(size / 4, 1), group = LANES / words;
  for (int first = 0; first < LANES; first += group) {
    uint64_t wanted[LANES];
    int count = 0, in_bank[BANKS] = {}, passes = 0;
    for_lanes(mask & (~Mask() >> (LANES - group) << first),
              [&](int lane) { wanted[count++] = addresses[lane] / 4; });
    for (int at = distinct(wanted, count); at-- > 0;)
      passes = std::max(passes, ++in_bank[wanted[at] % BANKS]);
    counters.shared_passes += passes;
    counters.ideal_shared_passes += count > 0;
  }
}

}  // namespace

void count_access(Warp &warp, Space space, const Addresses &addresses, Mask mask, int size) {
  if (warp.counters && space == Space::GLOBAL) count_global(*warp.counters, addresses, mask, size);
  if (warp.counters && space == Space::SHARED) count_shared(*warp.counters, addresses, mask, size);
}
