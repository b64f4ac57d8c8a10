// A block's shared memory, which notices races and reads of what the block has not written.
#pragma once

#include "error.h"
#include "shadow.h"

class SharedMemory {
 public:
  static constexpr unsigned FIRST = 1024;  // the address of its first byte, as on the GPU

  SharedMemory(const Timeline &timeline, unsigned size)
      : bytes_(size), pages_((size + PAGE - 1) / PAGE), detector_(timeline, "shared") {}

  void begin_block() {
    for (Shadow &page : pages_) page.reset(PAGE);
    detector_.forget_lists();
  }

  // Checks only the bounds.
  uint8_t *at(uint64_t address, unsigned size = 1) {
    if (address - FIRST >= bytes_.size() || address - FIRST + size > bytes_.size())
      fail(ILLEGAL_ADDRESS, "an access at ", address, " is out of bounds in shared memory");
    return &bytes_[address - FIRST];
  }

  const uint8_t *read(uint64_t address, unsigned size, const Accessor &by) {
    return visit(address, size, [&](Cell &cell) {
      if (!cell.write) fail(LAUNCH_FAILED, "it reads uninitialised shared memory at ", address);
      detector_.read(cell, by);
    });
  }

  uint8_t *write(uint64_t address, unsigned size, const Accessor &by) {
    return visit(address, size, [&](Cell &cell) { detector_.write(cell, by); });
  }

  unsigned cell_bytes(uint64_t address) const { return pages_.at((address - FIRST) / PAGE).cell_bytes(); }

  // 0 if the byte has not been written.
  Tick last_write(uint64_t address) const {
    const Shadow &page = pages_.at((address - FIRST) / PAGE);
    return page.cells()[(address - FIRST) % PAGE / page.cell_bytes()].write.tick();
  }

 private:
  static constexpr unsigned PAGE = 1024;

  template <class Body>
  uint8_t *visit(uint64_t address, unsigned size, Body body) {
    uint8_t *bytes = at(address, size);
    for (unsigned offset = address - FIRST, part; size; offset += part, size -= part) {
      part = std::min(size, PAGE - offset % PAGE);
      for (Cell &cell : pages_[offset / PAGE].cells(offset % PAGE, part)) body(cell);
    }
    return bytes;
  }

  std::vector<uint8_t> bytes_;
  std::vector<Shadow> pages_;
  RaceDetector detector_;
};
