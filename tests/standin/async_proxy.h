// Shared memory as bulk copies and wgmma see it: ordinary writes reach them only by a proxy fence.
#pragma once

#include "warp.h"

class AsyncProxy {
 public:
  // For one instruction, whose accesses all bear the tick `work`.
  AsyncProxy(Warp &warp, int lane, Tick work);

  // Addresses and sizes are multiples of 16.
  const uint8_t *read(uint32_t address, int size) {
    const uint8_t *bytes = warp_.shared.read(address, size, by);
    require_visible_writes(address, size);
    return bytes;
  }

  uint8_t *write(uint32_t address, int size);

  const Accessor by;

 private:
  // It looks at the first byte of each 16.
  void require_visible_writes(uint32_t address, int size) {
    for (uint32_t at = address; at < address + size; at += 16)
      if (Tick write = warp_.shared.last_write(at); write && write != passed_) require_visible(write, at);
  }

  void require_visible(Tick write, uint32_t address);

  Warp &warp_;
  Tick passed_ = 0;  // the last write that was checked
};
