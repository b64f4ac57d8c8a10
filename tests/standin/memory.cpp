#include "memory.h"

#include <cstring>

#include "order.h"

namespace {

// Calls `body` with the place and the bits of each word that the bytes lie in.
template <class Body>
void for_words(unsigned offset, unsigned size, Body body) {
  for (unsigned part; size; offset += part, size -= part) {
    part = std::min(size, 64 - offset % 64);
    body(offset / 64, ~uint64_t() >> (64 - part) << offset % 64);
  }
}

void record_copy(Allocation &block, const Operation &operation, uint64_t offset, uint64_t size, bool is_write) {
  static const auto NAME = std::make_shared<const std::string>("a copy");
  for (uint64_t part; size; offset += part, size -= part) {
    part = std::min(size, PAGE_BYTES - offset % PAGE_BYTES);
    Footprint footprint{operation.id, NAME};
    (is_write ? footprint.written : footprint.read).add(offset % PAGE_BYTES, part);
    block.page_at(offset).check(operation, true, offset % PAGE_BYTES, part, is_write);
    block.page_at(offset).record(operation, footprint);
  }
}

}  // namespace

void ByteSet::add(unsigned offset, unsigned size) {
  for_words(offset, size, [&](unsigned at, uint64_t bits) { words[at] |= bits; });
}

void ByteSet::remove(const ByteSet &other) {
  for (size_t at = 0; at < words.size(); at++) words[at] &= ~other.words[at];
}

bool ByteSet::meets(unsigned offset, unsigned size) const {
  uint64_t common = 0;
  for_words(offset, size, [&](unsigned at, uint64_t bits) { common |= words[at] & bits; });
  return common;
}

void Page::check(const Operation &operation, bool has_waited, unsigned offset, unsigned size, bool is_write) const {
  for (const Footprint &earlier : history) {
    bool wrote = earlier.written.meets(offset, size);
    if (!wrote && !(is_write && earlier.read.meets(offset, size))) continue;
    bool follows = operation.follows(earlier.operation);
    if (follows && (has_waited || operation.follows_before_wait(earlier.operation))) continue;
    fail(LAUNCH_FAILED, "a race between steps: it ", is_write ? "writes" : "reads", " what ", *earlier.name,
         wrote ? " writes" : " reads", follows ? ", before griddepcontrol.wait" : ", and nothing orders them");
  }
}

// Whatever would race with a covered access also races with the one that covers it.
void Page::record(const Operation &operation, const Footprint &footprint) {
  std::erase_if(history, [&](Footprint &earlier) {
    if (!operation.follows(earlier.operation)) return false;
    earlier.read.remove(footprint.read), earlier.read.remove(footprint.written);
    earlier.written.remove(footprint.written);
    return earlier.read.is_empty() && earlier.written.is_empty();
  });
  history.push_back(footprint);
}

Allocation &Memory::allocate(int device, uint64_t size) {
  uint64_t start = next_;
  next_ += (size / GAP + 2) * GAP;
  used_[device] += size;
  Allocation &block = allocations_[start] = {start, device, Bytes(size), Bytes(size)};
  block.pages.resize((size + PAGE_BYTES - 1) / PAGE_BYTES);
  return block;
}

void Memory::free(uint64_t start) {
  auto found = allocations_.find(start);
  if (found == allocations_.end()) fail(INVALID_VALUE, "no allocation starts at ", start);
  used_[found->second.device] -= found->second.bytes.size();
  allocations_.erase(found);
}

Allocation &Memory::find(uint64_t address, uint64_t size) {
  auto found = allocations_.upper_bound(address);
  if (found == allocations_.begin() || !(--found)->second.holds(address, size))
    fail(ILLEGAL_ADDRESS, "an access of ", size, " bytes is out of bounds in global memory");
  return found->second;
}

void Memory::read(const Operation &operation, uint64_t address, void *to, uint64_t size) {
  Allocation &block = find(address, size);
  uint64_t offset = address - block.start;
  if (memchr(block.written.data() + offset, 0, size))
    fail(LAUNCH_FAILED, "a copy reads uninitialised device memory");
  record_copy(block, operation, offset, size, false);
  memcpy(to, block.bytes.data() + offset, size);
}

void Memory::write(const Operation &operation, uint64_t address, const void *from, uint64_t size) {
  Allocation &block = find(address, size);
  uint64_t offset = address - block.start;
  record_copy(block, operation, offset, size, true);
  memcpy(block.bytes.data() + offset, from, size);
  memset(block.written.data() + offset, 1, size);
}
