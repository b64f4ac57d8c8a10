// Loads, stores and asynchronous copies.
#include <array>

#include "warp.h"

namespace {

using Addresses = std::array<uint64_t, LANES>;

// Where the generic address space shows shared and local memory.
constexpr uint64_t SHARED_WINDOW = 1ull << 56, LOCAL_WINDOW = 2ull << 56;

Addresses addresses_of(Warp &warp, Operand base, int64_t offset, Mask mask, int size) {
  Addresses addresses;
  for (int lane = 0; lane < LANES; lane++) {
    addresses[lane] = warp.get(base, lane) + offset;
    if (!base.is_wide) addresses[lane] = uint32_t(addresses[lane]);
    if (mask >> lane & 1 && addresses[lane] & (size - 1))
      fail(ILLEGAL_ADDRESS, "an access of ", size, " bytes is misaligned");
  }
  return addresses;
}

uint8_t *global(Warp &warp, uint64_t address, int size, bool is_write) {
  if (!warp.recent || !warp.recent->holds(address, size)) {
    warp.recent = &warp.memory.find(address, size);
    if (warp.recent->device >= 0 && warp.recent->device != warp.launch.device)
      fail(ILLEGAL_ADDRESS, "it touches the memory of another device");
  }
  uint64_t at = address - warp.recent->start;
  uint8_t *written = &warp.recent->written[at];
  if (is_write) memset(written, 1, size);
  else if (memchr(written, 0, size)) fail(LAUNCH_FAILED, "it reads uninitialised global memory");
  return &warp.recent->bytes[at];
}

uint8_t *place(Warp &warp, Space space, uint64_t address, int size, int lane, bool is_write) {
  if (space == Space::GENERIC && address < Memory::FIRST) {
    space = address >= LOCAL_WINDOW ? Space::LOCAL : Space::SHARED;
    address -= space == Space::LOCAL ? LOCAL_WINDOW : SHARED_WINDOW;
  }
  switch (space) {
    case Space::PARAMETER: return (uint8_t *)&warp.launch.arguments.at(address / 8) + address % 8;
    case Space::SHARED:
      if (is_write) return warp.shared.write(address, size, warp.thread(lane));
      return const_cast<uint8_t *>(warp.shared.read(address, size, warp.thread(lane)));
    case Space::LOCAL:
      if (uint64_t own = warp.launch.kernel->local_bytes; address < own && address + size <= own)
        return &warp.local[lane * own + address];
      fail(ILLEGAL_ADDRESS, "an access is out of bounds in local memory");
    default: return global(warp, address, size, is_write);
  }
}

void count(Warp &warp, Space space, const Addresses &addresses, Mask mask, int size) {
  if (!warp.counters) return;
  if (space == Space::GLOBAL) count_global(*warp.counters, addresses.data(), mask, size);
  if (space == Space::SHARED) count_shared(*warp.counters, addresses.data(), mask, size);
}

template <class Element>
void load(Warp &warp, const Instruction &in, Mask mask) {
  int elements = in.operands.size() - 1, size = elements * sizeof(Element);
  Addresses addresses = addresses_of(warp, in.operands.back(), in.offsets[0], mask, size);
  count(warp, in.space, addresses, mask, size);
  for_lanes(mask, [&](int lane) {
    auto *source = (const Element *)place(warp, in.space, addresses[lane], size, lane, false);
    for (int at = 0; at < elements; at++) warp.set(in.operands[at], lane, source[at]);
  });
}

template <class Element>
void store(Warp &warp, const Instruction &in, Mask mask) {
  int elements = in.operands.size() - 1, size = elements * sizeof(Element);
  Addresses addresses = addresses_of(warp, in.operands[0], in.offsets[0], mask, size);
  count(warp, in.space, addresses, mask, size);
  for_lanes(mask, [&](int lane) {
    auto *target = (Element *)place(warp, in.space, addresses[lane], size, lane, true);
    for (int at = 0; at < elements; at++) target[at] = warp.get(in.operands[1 + at], lane);
  });
}

void start_copy(Warp &warp, const Instruction &in, Mask mask) {
  uint32_t size = warp.get(in.operands[2], 0);
  Operand given = in.operands.back();  // how many bytes come from the source; the rest are zeros
  Mask reading = 0;
  for_lanes(mask, [&](int lane) { reading |= Mask(warp.get(given, lane) > 0) << lane; });
  Addresses to = addresses_of(warp, in.operands[0], in.offsets[0], mask, size);
  Addresses from = addresses_of(warp, in.operands[1], in.offsets[1], reading, size);
  count(warp, Space::SHARED, to, mask, size);
  count(warp, Space::GLOBAL, from, reading, size);
  for_lanes(mask, [&](int lane) {
    uint8_t *target = warp.shared.write(to[lane], size, warp.thread(lane), true);
    uint32_t bytes = warp.get(given, lane);
    if (bytes > size) fail(LAUNCH_FAILED, "a copy's source is larger than its target");
    memset(target, 0, size);
    if (bytes) memcpy(target, global(warp, from[lane], bytes, false), bytes);
    warp.copies.back().push_back({uint32_t(to[lane]), size});
  });
}

void commit_copies(Warp &warp, const Instruction &, Mask) { warp.copies.emplace_back(); }

void await_copies(Warp &warp, const Instruction &in, Mask) {
  for (size_t kept = warp.get(in.operands[0], 0) + 1; warp.copies.size() > kept;) {
    for (Warp::Copy copy : warp.copies.front()) warp.shared.land(copy.address, copy.size);
    warp.copies.pop_front();
  }
}

void convert_address(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    warp.set(in.operands[0], lane, warp.get(in.operands[1], lane) + in.offsets[0]);
  });
}

Space take_space(Opcode &opcode) {
  if (opcode.take("param")) return Space::PARAMETER;
  if (opcode.take("shared")) return Space::SHARED;
  if (opcode.take("local")) return Space::LOCAL;
  return opcode.take("global") ? Space::GLOBAL : Space::GENERIC;
}

template <class Signed>
Handler mover(bool is_load, Type type) {
  using Unsigned = std::make_unsigned_t<Signed>;
  return !is_load ? store<Unsigned> : type.kind == 's' ? load<Signed> : load<Unsigned>;
}

}  // namespace

void decode_access(Opcode &opcode, Instruction &in) {
  if (bool is_load = opcode.name == "ld"; is_load || opcode.name == "st") {
    in.space = take_space(opcode);
    for (auto hint : {"nc", "v2", "v4"}) opcode.take(hint);
    in.handler = in.type.bits == 8    ? mover<int8_t>(is_load, in.type)
                 : in.type.bits == 16 ? mover<int16_t>(is_load, in.type)
                 : in.type.bits == 32 ? mover<int32_t>(is_load, in.type)
                                      : mover<int64_t>(is_load, in.type);
  } else if (opcode.name == "cvta") {
    Space space = take_space(opcode);
    int64_t window = space == Space::SHARED ? SHARED_WINDOW : space == Space::LOCAL ? LOCAL_WINDOW : 0;
    in.offsets[0] = opcode.take("to") ? -window : window;
    in.handler = convert_address;
  } else if (opcode.name == "cp" && opcode.take("async")) {
    if (opcode.take("commit_group")) in.handler = commit_copies, in.flow = Flow::WHOLE_WARP;
    else if (opcode.take("wait_group")) in.handler = await_copies, in.flow = Flow::WHOLE_WARP;
    else if ((opcode.take("ca") || opcode.take("cg")) && opcode.take("shared") && opcode.take("global"))
      in.handler = start_copy;
  }
}
