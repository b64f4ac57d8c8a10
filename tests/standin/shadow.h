// Shadow memory: who last wrote each byte and who has read it since, from which races follow.
//
// Two accesses to a byte race if one writes, neither happens before the other, and one is not strong.
#pragma once

#include <span>

#include "timeline.h"

// An access in one word: its tick, whether it is strong, and its lane. 0 is no access.
struct Stamp {
  static constexpr uint32_t TICK_SHIFT = 32 - Timeline::TICK_BITS, STRONG = 64, SEVERAL_LANES = 63;

  uint32_t bits = 0;

  static Stamp of(const Accessor &by) { return {by.tick << TICK_SHIFT | by.is_strong * STRONG | by.lane}; }
  Stamp of_several_lanes() const { return {bits | SEVERAL_LANES}; }
  Tick tick() const { return bits >> TICK_SHIFT; }
  int lane() const { return bits & SEVERAL_LANES; }
  bool is_strong() const { return bits & STRONG; }
  explicit operator bool() const { return bits; }
  bool operator==(const Stamp &) const = default;
};

struct Cell {
  Stamp write, read;
  uint32_t other_reads = 0;  // a list of those that `read` does not follow
};

// The cells of a stretch of memory. Each stands for 16 bytes, until a narrower access splits them all.
class Shadow {
 public:
  void reset(unsigned bytes) { shift_ = 4, cells_.assign(bytes >> shift_, {}); }
  unsigned cell_bytes() const { return 1u << shift_; }
  std::span<const Cell> cells() const { return cells_; }

  std::span<Cell> cells(unsigned offset, unsigned size) {
    if ((offset | size) & (cell_bytes() - 1)) split(__builtin_ctz(offset | size));
    return {&cells_[offset >> shift_], size >> shift_};
  }

 private:
  void split(int shift);

  std::vector<Cell> cells_;
  int shift_ = 4;
};

class RaceDetector {
 public:
  RaceDetector(const Timeline &timeline, const char *space) : timeline_(timeline), space_(space) {}

  // Allowed once no cell refers to a list.
  void forget_lists() { links_.resize(1); }

  void read(Cell &cell, const Accessor &by) {
    Stamp stamp = Stamp::of(by);
    if (cell.read == stamp || cell.read == stamp.of_several_lanes()) return;
    if (conflicts(cell.write, by)) race("reads what", cell.write, "writes", by);
    if (cell.read.of_several_lanes() == stamp.of_several_lanes()) cell.read = stamp.of_several_lanes();
    else if (is_before(cell.read, by)) cell.read = stamp;
    else add_reader(cell, by);
  }

  void write(Cell &cell, const Accessor &by) {
    if (conflicts(cell.write, by) && !has_observed(cell, by)) race("writes what", cell.write, "writes", by);
    if (conflicts(cell.read, by)) race("writes what", cell.read, "reads", by);
    if (cell.other_reads) check_other_reads(cell, by);
    cell = {Stamp::of(by)};
  }

 private:
  // Lists never change, so that the cells of a tile can share one.
  struct Link {
    Stamp read;
    uint32_t next;
  };

  // A list that was made of `from` for a reader at `tick`.
  struct Recent {
    Link from;
    Tick tick;
    uint32_t list;
  };

  bool is_before(Stamp stamp, const Accessor &by) const {
    return !stamp || timeline_.precedes(stamp.tick(), *by.clock) ||
           (stamp.lane() == by.lane && timeline_.agent_of(stamp.tick()) == by.agent);
  }

  bool conflicts(Stamp stamp, const Accessor &by) const {
    return !is_before(stamp, by) && !(by.is_strong && stamp.is_strong());
  }

  // A strong read orders the write whose value it takes before all that follows, even without a fence.
  bool has_observed(const Cell &cell, const Accessor &by) const {
    return cell.read.is_strong() && is_before(cell.read, by);
  }

  bool is_superseded(Stamp read, const Accessor &by) const;
  void add_reader(Cell &cell, const Accessor &by);
  void check_other_reads(const Cell &cell, const Accessor &by) const;
  [[noreturn]] void race(const char *does, Stamp other, const char *other_does, const Accessor &by) const;

  const Timeline &timeline_;
  const char *space_;
  std::vector<Link> links_{1};
  std::array<Recent, 64> recent_ = {};
};
