// Shared memory as bulk copies and wgmma see it: ordinary writes reach them only by a proxy fence.
#pragma once

#include "warp.h"

class AsyncProxy {
 public:
  // For one instruction, whose accesses all bear the tick `work`.
  AsyncProxy(Warp &warp, int lane, Tick work);

  // Addresses and sizes are multiples of 16.
  const uint8_t *read(uint32_t address, int size);
  uint8_t *write(uint32_t address, int size);

  const Accessor by;

 private:
  void require_visible_writes(uint32_t address, int size);

  Warp &warp_;
  Tick passed_ = 0;  // the last write that was checked
};
