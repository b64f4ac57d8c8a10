// One launch of a kernel, and the warps that run it.
#pragma once

#include <deque>

#include "program.h"
#include "shared_memory.h"

struct Counters {
  uint64_t global_bytes = 0, sector_bytes = 0;  // asked for, and moved in sectors of 32
  uint64_t shared_passes = 0, ideal_shared_passes = 0;
};

struct Launch {
  std::shared_ptr<Kernel> kernel;
  int device;
  unsigned blocks, threads, shared_bytes;
  std::vector<uint64_t> arguments;

  // With `counters`, it runs more slowly.
  void run(Memory &memory, Counters *counters) const;
};

template <class Body>
void for_lanes(Mask mask, Body body) {
  for (; mask; mask &= mask - 1) body(__builtin_ctz(mask));
}

class Warp {
 public:
  Warp(const Launch &launch, Memory &memory, SharedMemory &shared, Counters *counters, int number);

  void begin_block(unsigned block);

  // Runs until all lanes wait at one barrier, whose position it gives; or to their end, -1.
  int run();

  // Narrow types have a word each, of which only the low bits mean anything.
  template <class Word>
  Word *row(Operand operand) { return reinterpret_cast<Word *>(&file_[operand.row * LANES]); }

  uint64_t get(Operand x, int lane) { return x.is_wide ? row<uint64_t>(x)[lane] : row<uint32_t>(x)[lane]; }

  void set(Operand x, int lane, uint64_t bits) {
    if (x.is_wide) row<uint64_t>(x)[lane] = bits;
    else row<uint32_t>(x)[lane] = bits;
  }

  int thread(int lane) const { return number_ * LANES + lane; }

  struct Copy {
    uint32_t address, size;
  };

  const Launch &launch;
  Memory &memory;
  SharedMemory &shared;
  Counters *counters;
  Allocation *recent = nullptr;
  std::vector<uint8_t> local;
  std::deque<std::vector<Copy>> copies;  // the committed groups, and then the open one

 private:
  Mask enabled(const Instruction &in, Mask mask);
  void run_path(int at, Mask mask);

  int number_;
  std::vector<uint32_t> file_;
  std::map<int, Mask> paths_, waiting_;  // lanes by where they stand
};

// Adds one access by a warp to the counters.
void count_global(Counters &counters, const uint64_t *addresses, Mask mask, int size);
void count_shared(Counters &counters, const uint64_t *addresses, Mask mask, int size);
