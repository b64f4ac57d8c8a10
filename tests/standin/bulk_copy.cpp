// The tensor memory accelerator: cp.async.bulk, with and without a tensor map.
//
// Bytes move at once, but touching them is a race until the copy's mbarrier or group is awaited.
#include <cstring>

#include "async_proxy.h"
#include "mbarrier.h"
#include "tensor_box.h"

namespace {

// The stores of each thread of a warp.
struct BulkGroups : Extension {
  struct Store {
    Tick reading, writing;
  };

  struct Thread {
    std::deque<std::vector<Store>> groups{1};  // the committed ones, and then the open one
    int unread = 0;
  };

  void finish() override {
    for (const auto &[lane, thread] : threads)
      if (thread.unread) fail(LAUNCH_FAILED, "a block ends while bulk copies may read its shared memory");
  }

  Store begin(Timeline &timeline, int lane) {
    threads[lane].unread++;
    return threads[lane].groups.back().emplace_back(timeline.begin_async(), timeline.begin_async());
  }

  std::map<int, Thread> threads;
};

// Takes one lane's operands in the order that they are written.
class Operands {
 public:
  Operands(Warp &warp, const Instruction &in, int lane) : warp_(warp), in_(in), lane_(lane) {}

  uint64_t value() { return warp_.get(in_.operands.at(next_++), lane_); }

  uint64_t address(const char *what, unsigned alignment) {
    uint64_t address = value() + in_.offsets[addresses_++];
    if (address % alignment) fail(ILLEGAL_ADDRESS, what, " is misaligned: it needs ", alignment, " bytes");
    return address;
  }

  uint32_t own_target(const char *what, unsigned alignment) {
    uint64_t target = uint32_t(address(what, alignment));
    if (&warp_.block_at(target) != &warp_.block) fail(LAUNCH_FAILED, "the stand-in knows no copy to another block");
    return target;
  }

  TensorMap map() {
    TensorMap map;
    memcpy(&map, warp_.read(Space::GENERIC, address("a tensor map", 64), sizeof map, warp_.accessor(lane_)), sizeof map);
    if (map.seal != TensorMap::SEAL) fail(LAUNCH_FAILED, "the driver has not encoded this tensor map");
    return map;
  }

  TensorBox box() {
    TensorBox box{map()};
    if (box.map.rank != in_.mode / 2 || box.map.is_im2col != in_.mode % 2)
      fail(LAUNCH_FAILED, "the tensor map has another rank or mode");
    for (int axis = 0; axis < box.map.rank; axis++) box.start[axis] = int32_t(value());
    return box;
  }

  void take_offsets(TensorBox &box) {
    for (int axis = 1; box.map.is_im2col && axis + 1 < box.map.rank; axis++) box.offsets[axis] = uint16_t(value());
  }

  int size() {
    int size = value();
    if (size % 16 || size <= 0) fail(LAUNCH_FAILED, "a bulk copy's size must be a multiple of 16 bytes");
    return size;
  }

 private:
  Warp &warp_;
  const Instruction &in_;
  int lane_, next_ = 0, addresses_ = 0;
};

// The swizzle goes by address, so a box's first row is unswizzled only where the pattern starts.
void require_whole_swizzle(const TensorMap &map, uint32_t address) {
  if (map.span == 16) return;
  if (address % (8 * map.span)) fail(ILLEGAL_ADDRESS, "a swizzled box is misaligned: it needs ", 8 * map.span, " bytes");
  if (map.row_bytes() != map.span) fail(LAUNCH_FAILED, "the stand-in knows no box that is narrower than its swizzle");
}

// To the nearest, and ties to even, as Triton's tests find on hardware.
void round_to_tf32(uint32_t *words, int count) {
  for (int at = 0; at < count; at++)
    if (uint32_t word = words[at]; ~word & 0x7f800000) words[at] = (word + 0xfff + (word >> 13 & 1)) & 0xffffe000;
}

void load_box(Warp &warp, const Instruction &in, int lane) {
  Operands operands(warp, in, lane);
  uint32_t to = operands.own_target("a box", 128);
  TensorBox box = operands.box();
  uint32_t barrier = operands.address("an mbarrier", 8);
  operands.take_offsets(box);
  require_whole_swizzle(box.map, to);

  std::vector<TensorBox::Row> rows = box.rows();
  unsigned row_bytes = box.map.row_bytes(), size = rows.size() * row_bytes;
  AsyncProxy proxy(warp, lane, warp.timeline.begin_async());
  uint8_t *target = proxy.write(to, size);
  std::vector<uint8_t> plain(size);
  for (size_t at = 0; at < rows.size(); at++)
    if (auto [address, skipped, bytes] = rows[at]; bytes)
      memcpy(&plain[at * row_bytes + skipped], warp.read(Space::GLOBAL, address, bytes, proxy.by), bytes);
  if (box.map.rounds_to_tf32) round_to_tf32((uint32_t *)plain.data(), size / 4);
  for (unsigned at = 0; at < size; at += 16) memcpy(target + swizzled(at, box.map.span), &plain[at], 16);
  complete_transaction(warp, barrier, proxy.by.tick, size);
}

void store_box(Warp &warp, const Instruction &in, int lane) {
  Operands operands(warp, in, lane);
  TensorBox box = operands.box();
  uint32_t from = operands.address("a box", 128);
  require_whole_swizzle(box.map, from);
  if (std::ranges::min(box.start) < 0) fail(LAUNCH_FAILED, "a store's box starts before its tensor");

  auto [reading, writing] = warp.state<BulkGroups>().begin(warp.timeline, lane);
  AsyncProxy proxy(warp, lane, reading);
  for (const TensorBox::Row &row : box.rows()) {
    // Hardware writes whole chunks, even past a row's end.
    for (int at = 0; at < row.bytes; at += 16)
      memcpy(warp.write(Space::GLOBAL, row.address + at, 16, warp.accessor(lane, writing)),
             proxy.read(swizzled(from + at, box.map.span), 16), 16);
    from += box.map.row_bytes();
  }
}

void load_bytes(Warp &warp, const Instruction &in, int lane) {
  Operands operands(warp, in, lane);
  uint32_t to = operands.own_target("a copy's target", 16);
  uint64_t from = operands.address("a copy's source", 16);
  int size = operands.size();
  AsyncProxy proxy(warp, lane, warp.timeline.begin_async());
  memcpy(proxy.write(to, size), warp.read(Space::GLOBAL, from, size, proxy.by), size);
  complete_transaction(warp, uint32_t(operands.address("an mbarrier", 8)), proxy.by.tick, size);
}

void store_bytes(Warp &warp, const Instruction &in, int lane) {
  Operands operands(warp, in, lane);
  uint64_t to = operands.address("a copy's target", 16);
  uint32_t from = operands.address("a copy's source", 16);
  int size = operands.size();
  auto [reading, writing] = warp.state<BulkGroups>().begin(warp.timeline, lane);
  const uint8_t *source = AsyncProxy(warp, lane, reading).read(from, size);
  memcpy(warp.write(Space::GLOBAL, to, size, warp.accessor(lane, writing)), source, size);
}

// Prefetches read nothing of the tensor, but what they name must be sound.
void prefetch_map(Warp &warp, const Instruction &in, int lane) { Operands(warp, in, lane).map(); }

void prefetch_box(Warp &warp, const Instruction &in, int lane) {
  Operands operands(warp, in, lane);
  TensorBox box = operands.box();
  operands.take_offsets(box);
  box.check();
}

void commit(Warp &warp, const Instruction &, int lane) { warp.state<BulkGroups>().threads[lane].groups.emplace_back(); }

template <bool ONLY_READS>
void await(Warp &warp, const Instruction &in, int lane) {
  BulkGroups::Thread &thread = warp.state<BulkGroups>().threads[lane];
  int awaited = int(thread.groups.size()) - 1 - int(warp.get(in.operands[0], lane));
  for (int at = 0; at < awaited; at++)
    for (auto [reading, writing] : thread.groups[at]) {
      if (warp.timeline.is_in_flight(reading)) warp.timeline.complete(reading, warp.tick), thread.unread--;
      if (!ONLY_READS) warp.timeline.complete(writing, warp.tick);
    }
  if (!ONLY_READS && awaited > 0) thread.groups.erase(thread.groups.begin(), thread.groups.begin() + awaited);
}

template <void (*ONE)(Warp &, const Instruction &, int)>
void each_lane(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) { ONE(warp, in, lane); });
}

// CUTLASS has all the lanes of a warp issue one store, which is no race.
template <void (*ONE)(Warp &, const Instruction &, int)>
void each_distinct_lane(Warp &warp, const Instruction &in, Mask mask) {
  int first = __builtin_ctz(mask);
  for_lanes(mask, [&](int lane) {
    auto differs = [&](Operand operand) { return warp.get(operand, lane) != warp.get(operand, first); };
    if (lane == first || std::ranges::any_of(in.operands, differs)) ONE(warp, in, lane);
  });
}

// An instruction's mode is twice its rank, and one more for im2col.
int take_mode(Opcode &opcode, const char *im2col) {
  opcode.take("tile");
  for (unsigned rank = 1; rank <= TensorMap::MAX_RANK; rank++)
    if (opcode.take(std::to_string(rank) + "d")) return 2 * rank + opcode.take(im2col);
  return 0;
}

void decode(Opcode &opcode, Instruction &in) {
  if (opcode.name == "prefetch" && opcode.take("tensormap")) in.handler = each_lane<prefetch_map>;
  if (opcode.name != "cp" || !opcode.take("async") || !opcode.take("bulk")) return;
  bool has_map = opcode.take("tensor");
  opcode.take("L2::cache_hint");
  if (opcode.take("commit_group")) {
    in.handler = each_lane<commit>;
  } else if (opcode.take("wait_group")) {
    in.handler = opcode.take("read") ? each_lane<await<true>> : each_lane<await<false>>;
  } else if (!opcode.take("global")) {
    return;
  } else if (has_map && opcode.take("prefetch") && opcode.take("L2")) {
    in.handler = each_lane<prefetch_box>, in.mode = take_mode(opcode, "im2col");
  } else if (opcode.take("bulk_group") && opcode.take("shared::cta")) {
    in.handler = has_map ? each_distinct_lane<store_box> : each_distinct_lane<store_bytes>;
    in.mode = take_mode(opcode, "im2col_no_offs");
  } else if (opcode.take("mbarrier::complete_tx::bytes") && opcode.take_any({"shared::cta", "shared::cluster"})) {
    in.handler = has_map ? each_lane<load_box> : each_lane<load_bytes>;
    in.mode = take_mode(opcode, "im2col");
  }
}

const Decoder DECODER(decode);

}  // namespace
