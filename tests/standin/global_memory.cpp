#include "global_memory.h"

#include <algorithm>

#include "order.h"

namespace {

// Calls `body` with the offset and the size of each run of cells that pass `test`.
template <class Test, class Body>
void for_runs(const Shadow &shadow, Test test, Body body) {
  std::span<const Cell> cells = shadow.cells();
  for (auto first = cells.begin(); (first = std::find_if(first, cells.end(), test)) != cells.end();) {
    auto end = std::find_if_not(first, cells.end(), test);
    body((first - cells.begin()) * shadow.cell_bytes(), (end - first) * shadow.cell_bytes());
    first = end;
  }
}

}  // namespace

GlobalMemory::~GlobalMemory() {
  for (auto [block, offset] : touched_) block->page_at(offset).shadow = {};
}

void GlobalMemory::turn_to(uint64_t address, unsigned size) {
  Allocation &block = memory_.find(address, size);
  if (block.device >= 0 && block.device != device_)
    fail(ILLEGAL_ADDRESS, "it touches the memory of another device");
  recent_ = &block;
}

Page &GlobalMemory::touch(uint64_t offset) {
  Page &page = recent_->page_at(offset);
  page.shadow.reset(PAGE_BYTES);
  page.is_contested = std::ranges::any_of(page.history, [&](const Footprint &earlier) {
    return !operation_.follows_before_wait(earlier.operation);
  });
  touched_.push_back({recent_, offset / PAGE_BYTES * PAGE_BYTES});
  return page;
}

void GlobalMemory::record(const std::string &name) {
  auto shared_name = std::make_shared<const std::string>(name);
  for (const Touched &touched : touched_) {
    Page &page = touched.block->page_at(touched.offset);
    Footprint footprint{operation_.id, shared_name};
    for_runs(page.shadow, [](const Cell &cell) { return bool(cell.read); },
             [&](unsigned offset, unsigned size) { footprint.read.add(offset, size); });
    for_runs(page.shadow, [](const Cell &cell) { return bool(cell.write); }, [&](unsigned offset, unsigned size) {
      footprint.written.add(offset, size);
      memset(&touched.block->written[touched.offset + offset], 1, size);
    });
    page.record(operation_, footprint);
  }
}
