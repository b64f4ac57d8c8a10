// Device memory as one launch sees it. It notices races within the launch and with earlier steps.
#pragma once

#include <cstring>

#include "memory.h"

class GlobalMemory {
 public:
  GlobalMemory(Memory &memory, const Timeline &timeline, const Operation &operation, int device)
      : memory_(memory), operation_(operation), device_(device), detector_(timeline, "global") {}

  ~GlobalMemory();

  // `is_coherent` is false for ld.global.nc, whose cache does not see the launch's writes.
  const uint8_t *read(uint64_t address, unsigned size, const Accessor &by, bool is_coherent = true) {
    return visit(address, size, by, false, [&](Cell &cell, const uint8_t *written, unsigned bytes) {
      if (!cell.read && !cell.write && !is_written(written, bytes))
        fail(LAUNCH_FAILED, "it reads uninitialised global memory");
      if (cell.write && !is_coherent)
        fail(LAUNCH_FAILED, "a race in global memory: a non-coherent load reads what the launch writes");
      detector_.read(cell, by);
    });
  }

  uint8_t *write(uint64_t address, unsigned size, const Accessor &by) {
    return visit(address, size, by, true, [&](Cell &cell, auto...) { detector_.write(cell, by); });
  }

  // Leaves what the launch did in the history of each page.
  void record(const std::string &name);

  // What a thread learns if it acquires the value that is now at an address.
  std::map<uint64_t, Knowledge> released;

 private:
  struct Touched {
    Allocation *block;
    uint64_t offset;
  };

  static bool is_written(const uint8_t *flags, unsigned bytes) {
    if (uint32_t word; bytes == 4) return memcpy(&word, flags, 4), word == 0x01010101;
    if (uint64_t words[2]; bytes == 16) return memcpy(words, flags, 16), (words[0] & words[1]) == 0x0101010101010101;
    return !memchr(flags, 0, bytes);
  }

  template <class Body>
  uint8_t *visit(uint64_t address, unsigned size, const Accessor &by, bool is_write, Body body) {
    if (!recent_ || !recent_->holds(address, size)) turn_to(address, size);
    uint64_t first = address - recent_->start;
    for (uint64_t offset = first, part; size; offset += part, size -= part) {
      part = std::min<unsigned>(size, PAGE_BYTES - offset % PAGE_BYTES);
      Page *page = recent_->pages[offset / PAGE_BYTES].get();
      if (!page || page->shadow.cells().empty()) page = &touch(offset);
      if (page->is_contested)
        page->check(operation_, by.clock->has_awaited_grids, offset % PAGE_BYTES, part, is_write);
      const uint8_t *written = &recent_->written[offset];
      for (Cell &cell : page->shadow.cells(offset % PAGE_BYTES, part))
        body(cell, written, page->shadow.cell_bytes()), written += page->shadow.cell_bytes();
    }
    return &recent_->bytes[first];
  }

  void turn_to(uint64_t address, unsigned size);
  Page &touch(uint64_t offset);

  Memory &memory_;
  const Operation &operation_;
  int device_;
  RaceDetector detector_;
  Allocation *recent_ = nullptr;
  std::vector<Touched> touched_;
};
