// Device memory, which remembers what has been written, and which steps have touched it.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <new>
#include <vector>

#include "error.h"
#include "shadow.h"

struct Operation;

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

constexpr unsigned PAGE_BYTES = 4096;

// A set of the bytes of a page.
struct ByteSet {
  std::array<uint64_t, PAGE_BYTES / 64> words = {};

  void add(unsigned offset, unsigned size);
  void remove(const ByteSet &other);
  bool meets(unsigned offset, unsigned size) const;
  bool is_empty() const { return words == ByteSet().words; }
};

// What a launch or a copy did to a page, less what later ones have covered.
struct Footprint {
  uint32_t operation;
  std::shared_ptr<const std::string> name;
  ByteSet read, written;
};

struct Page {
  std::vector<Footprint> history;
  Shadow shadow;              // empty unless the launch that is running has touched the page
  bool is_contested = false;  // by an earlier step that may run at the same time as that launch

  // Objects if the access races with an earlier step. See `Operation` for the wait.
  void check(const Operation &operation, bool has_waited, unsigned offset, unsigned size, bool is_write) const;
  void record(const Operation &operation, const Footprint &footprint);
};

struct Allocation {
  uint64_t start;
  int device;  // -1 for a module's tables, which all devices may read
  Bytes bytes, written;
  std::vector<std::unique_ptr<Page>> pages;  // made on first use

  Page &page_at(uint64_t offset) {
    auto &page = pages[offset / PAGE_BYTES];
    return *(page ? page : page = std::make_unique<Page>());
  }

  bool holds(uint64_t address, uint64_t size) const {
    return address >= start && address + size <= start + bytes.size();
  }
};

// Device addresses are not valid on the host, so a host that follows one crashes as it would.
class Memory {
 public:
  static constexpr uint64_t FIRST = 0x4000'0000'0000'0000;

  Allocation &allocate(int device, uint64_t size);
  void free(uint64_t start);
  Allocation &find(uint64_t address, uint64_t size);

  // For copies, which are held to the same rules as kernels.
  void read(const Operation &operation, uint64_t address, void *to, uint64_t size);
  void write(const Operation &operation, uint64_t address, const void *from, uint64_t size);

  uint64_t used(int device) { return used_[device]; }

 private:
  static constexpr uint64_t GAP = 1ull << 36;  // no 32-bit index reaches the next allocation
  uint64_t next_ = FIRST + GAP;
  std::map<uint64_t, Allocation> allocations_;
  std::map<int, uint64_t> used_;
};
