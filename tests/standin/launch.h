// One launch of a kernel, as the driver sees it.
#pragma once

#include "memory.h"
#include "program.h"

struct Counters {
  uint64_t global_bytes = 0, sector_bytes = 0;  // asked for, and moved in sectors of 32
  uint64_t shared_passes = 0, ideal_shared_passes = 0;
};

struct Launch {
  // It copies the arguments, and refuses a shape that the kernel or any GPU would.
  Launch(std::shared_ptr<Kernel> kernel, int device, Dim3 grid, Dim3 block, unsigned shared_bytes,
         void **arguments, Dim3 cluster = {});

  // Gives how many instructions its warps ran. With `counters`, it runs more slowly.
  uint64_t run(Memory &memory, Counters *counters, const Operation &operation) const;

  std::shared_ptr<Kernel> kernel;
  int device;
  Dim3 grid, block, cluster;
  unsigned shared_bytes;  // the dynamic ones
  std::vector<uint8_t> parameters;
};
