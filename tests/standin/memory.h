// Device memory, which remembers what has been written.
#pragma once

#include <cstdlib>
#include <map>
#include <new>
#include <vector>

#include "error.h"

// Gives zeros without touching them, so that an arena for the largest size costs only what is used.
template <class T>
struct Untouched {
  using value_type = T;
  T *allocate(size_t count) {
    if (void *memory = calloc(count, sizeof(T))) return static_cast<T *>(memory);
    throw std::bad_alloc();
  }
  void deallocate(T *memory, size_t) { free(memory); }
  void construct(T *) {}
  bool operator==(const Untouched &) const = default;
};

using Bytes = std::vector<uint8_t, Untouched<uint8_t>>;

struct Allocation {
  uint64_t start;
  int device;  // -1 for a module's tables, which all devices may read
  Bytes bytes, written;

  bool holds(uint64_t address, uint64_t size) const {
    return address >= start && address + size <= start + bytes.size();
  }
};

// Device addresses are not valid on the host, so a host that follows one crashes as it would.
class Memory {
 public:
  static constexpr uint64_t FIRST = 0x4000'0000'0000'0000;

  Allocation &allocate(int device, uint64_t size) {
    uint64_t start = next_;
    next_ += (size / GAP + 2) * GAP;
    used_[device] += size;
    return allocations_[start] = {start, device, Bytes(size), Bytes(size)};
  }

  void free(uint64_t start) {
    auto found = allocations_.find(start);
    if (found == allocations_.end()) fail(INVALID_VALUE, "no allocation starts at ", start);
    used_[found->second.device] -= found->second.bytes.size();
    allocations_.erase(found);
  }

  Allocation &find(uint64_t address, uint64_t size) {
    auto found = allocations_.upper_bound(address);
    if (found == allocations_.begin() || !(--found)->second.holds(address, size))
      fail(ILLEGAL_ADDRESS, "an access of ", size, " bytes is out of bounds in global memory");
    return found->second;
  }

  uint64_t used(int device) { return used_[device]; }

 private:
  static constexpr uint64_t GAP = 1ull << 36;  // no 32-bit index reaches the next allocation
  uint64_t next_ = FIRST + GAP;
  std::map<uint64_t, Allocation> allocations_;
  std::map<int, uint64_t> used_;
};
