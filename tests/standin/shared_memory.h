// A block's shared memory, which notices races.
//
// Barriers cut time into epochs. Two threads race if they touch one byte within an epoch, and one
// of them writes. An asynchronous copy writes from its start until its thread waits for it.
#pragma once

#include <cstring>
#include <vector>

#include "error.h"

class SharedMemory {
 public:
  explicit SharedMemory(size_t size) : bytes_(size), units_(size) {}

  // `granule` is the smallest access that the kernel makes.
  void set_granule(int granule) { shift_ = __builtin_ctz(granule); }
  void begin_block() { first_epoch_ = ++epoch_; }
  void barrier() { epoch_++; }

  const uint8_t *read(uint64_t address, int size, int thread) {
    for (Unit &unit : units(address, size)) {
      if (unit.written < first_epoch_) fail(LAUNCH_FAILED, "it reads uninitialised shared memory");
      if (unit.written >= epoch_ && (unit.writer != thread || unit.written == IN_FLIGHT))
        race("reads what another writes", address);
      unit.reader = unit.read == epoch_ && unit.reader != thread ? SEVERAL : thread;
      unit.read = epoch_;
    }
    return &bytes_[address];
  }

  uint8_t *write(uint64_t address, int size, int thread, bool is_async = false) {
    for (Unit &unit : units(address, size)) {
      if (unit.written >= epoch_ && (unit.writer != thread || unit.written == IN_FLIGHT))
        race("writes what another writes", address);
      if (unit.read == epoch_ && unit.reader != thread) race("writes what another reads", address);
      unit.written = is_async ? IN_FLIGHT : epoch_, unit.writer = thread;
    }
    return &bytes_[address];
  }

  void land(uint64_t address, int size) {
    for (Unit &unit : units(address, size)) unit.written = epoch_;
  }

  static constexpr int SEVERAL = -1;  // also stands for a whole warp that reads as one

 private:
  static constexpr uint32_t IN_FLIGHT = ~0u;

  struct Unit {
    uint32_t written = 0, read = 0;  // epochs
    int16_t writer = 0, reader = 0;
  };

  struct Units {
    Unit *first, *last;
    Unit *begin() const { return first; }
    Unit *end() const { return last; }
  };

  Units units(uint64_t address, int size) {
    if (address >= bytes_.size() || address + size > bytes_.size())
      fail(ILLEGAL_ADDRESS, "an access at ", address, " is out of bounds in shared memory");
    Unit *first = &units_[address >> shift_];
    return {first, first + (size >> shift_)};
  }

  [[noreturn]] static void race(const char *what, uint64_t address) {
    fail(LAUNCH_FAILED, "a race in shared memory: a thread ", what, ", at ", address);
  }

  std::vector<uint8_t> bytes_;
  std::vector<Unit> units_;
  uint32_t epoch_ = 0, first_epoch_ = 0;
  int shift_ = 0;
};
