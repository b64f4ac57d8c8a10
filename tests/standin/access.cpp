// Loads and stores that order nothing, and the conversion of addresses.
#include <functional>

#include "warp.h"

namespace {

enum { COHERENT, NOT_COHERENT };

// The spaces that kernels spend their time in go straight to their memory.
template <Space SPACE>
const uint8_t *source_of(Warp &warp, const Instruction &in, uint64_t address, int size, int lane) {
  Accessor by = warp.accessor(lane);
  if (SPACE == Space::GLOBAL) return warp.cluster.global.read(address, size, by, in.mode == COHERENT);
  if (SPACE == Space::SHARED && !(address >> RANK_SHIFT)) return warp.shared.read(address, size, by);
  return warp.read(in.space, address, size, by);
}

template <Space SPACE>
uint8_t *target_of(Warp &warp, const Instruction &in, uint64_t address, int size, int lane) {
  Accessor by = warp.accessor(lane);
  if (SPACE == Space::GLOBAL) return warp.cluster.global.write(address, size, by);
  if (SPACE == Space::SHARED && !(address >> RANK_SHIFT)) return warp.shared.write(address, size, by);
  return warp.write(in.space, address, size, by);
}

template <Space SPACE>
std::array<const uint8_t *, LANES> sources_of(Warp &warp, const Instruction &in, Mask mask, int size) {
  Addresses addresses = addresses_of(warp, in.operands[in.widths[0]], in.offsets[0], mask, size);
  count_access(warp, in.space, addresses, mask, size);
  std::array<const uint8_t *, LANES> sources;
  if constexpr (SPACE == Space::GENERIC) {  // in local memory, one address is a place for each lane
    for_lanes(mask, [&](int lane) { sources[lane] = source_of<SPACE>(warp, in, addresses[lane], size, lane); });
    return sources;
  }
  // Lanes often read the same bytes, which are then checked once for them all.
  uint8_t leaders[LANES], recent[2 * LANES] = {};
  Mask checked = 0, followed = 0;
  for_lanes(mask, [&](int lane) {
    uint64_t element = addresses[lane] >> __builtin_ctz(size);
    uint8_t &leader = recent[(element ^ element >> 6) % std::size(recent)];
    if (checked >> leader & 1 && addresses[leader] == addresses[lane]) followed |= 1u << leader;
    else checked |= 1u << (leader = lane);
    leaders[lane] = leader;
  });
  for_lanes(checked, [&](int lane) {
    sources[lane] = source_of<SPACE>(warp, in, addresses[lane], size, followed >> lane & 1 ? Stamp::SEVERAL_LANES : lane);
  });
  for_lanes(mask & ~checked, [&](int lane) { sources[lane] = sources[leaders[lane]]; });
  return sources;
}

template <Space SPACE>
std::array<uint8_t *, LANES> targets_of(Warp &warp, const Instruction &in, Mask mask, int size) {
  Addresses addresses = addresses_of(warp, in.operands[0], in.offsets[0], mask, size);
  count_access(warp, in.space, addresses, mask, size);
  std::array<uint8_t *, LANES> targets;
  for_lanes(mask, [&](int lane) { targets[lane] = target_of<SPACE>(warp, in, addresses[lane], size, lane); });
  return targets;
}

// The commonest load: four words for every lane. Side by side, they are spread by vector instructions.
void spread_vectors(Warp &warp, const Instruction &in, const std::array<const uint8_t *, LANES> &sources) {
  uint32_t vectors[LANES][4], rows[4][LANES];
  for (int lane = 0; lane < LANES; lane++) memcpy(vectors[lane], sources[lane], sizeof vectors[lane]);
  for (int lane = 0; lane < LANES; lane++)
    for (int at = 0; at < 4; at++) rows[at][lane] = vectors[lane][at];
  for (int at = 0; at < 4; at++) memcpy(warp.row<uint32_t>(in.operands[at]), rows[at], sizeof rows[at]);
}

template <class Element>
void load(Warp &warp, const Instruction &in, Mask mask) {
  auto find = in.space == Space::GLOBAL      ? sources_of<Space::GLOBAL>
              : in.space == Space::SHARED    ? sources_of<Space::SHARED>
              : in.space == Space::PARAMETER ? sources_of<Space::PARAMETER>
                                             : sources_of<Space::GENERIC>;
  auto sources = find(warp, in, mask, in.widths[0] * sizeof(Element));
  if (sizeof(Element) == 4 && in.widths[0] == 4 && mask == ALL_LANES &&
      std::none_of(&in.operands[0], &in.operands[4], std::mem_fn(&Operand::is_wide)))
    return spread_vectors(warp, in, sources);
  for (int at = 0; at < in.widths[0]; at++) {
    auto fill = [&](auto *row) {
      for_lanes(mask, [&](int lane) { row[lane] = reinterpret_cast<const Element *>(sources[lane])[at]; });
    };
    Operand target = in.operands[at];
    target.is_wide ? fill(warp.row<uint64_t>(target)) : fill(warp.row<uint32_t>(target));
  }
}

template <class Element>
void store(Warp &warp, const Instruction &in, Mask mask) {
  auto find = in.space == Space::GLOBAL   ? targets_of<Space::GLOBAL>
              : in.space == Space::SHARED ? targets_of<Space::SHARED>
                                          : targets_of<Space::GENERIC>;
  auto targets = find(warp, in, mask, in.widths[1] * sizeof(Element));
  for (int at = 0; at < in.widths[1]; at++) {
    auto drain = [&](const auto *row) {
      for_lanes(mask, [&](int lane) { reinterpret_cast<Element *>(targets[lane])[at] = row[lane]; });
    };
    Operand source = in.operands[1 + at];
    source.is_wide ? drain(warp.row<uint64_t>(source)) : drain(warp.row<uint32_t>(source));
  }
}

template <class Signed>
Handler mover(bool is_load, Type type) {
  using Unsigned = std::make_unsigned_t<Signed>;
  return !is_load ? store<Unsigned> : type.kind == 's' ? load<Signed> : load<Unsigned>;
}

void convert_address(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) { warp.set(in.operands[0], lane, warp.get(in.operands[1], lane) + in.offsets[0]); });
}

// To the same place in the shared memory of another block of the cluster.
void map_address(Warp &warp, const Instruction &in, Mask mask) {
  for_lanes(mask, [&](int lane) {
    uint64_t rank = warp.get(in.operands[2], lane), rank_bits = 0xffull << RANK_SHIFT;
    warp.set(in.operands[0], lane, (warp.get(in.operands[1], lane) & ~rank_bits) | (rank + 1) << RANK_SHIFT);
  });
}

void ignore(Warp &, const Instruction &, Mask) {}

uint64_t window_of(Space space) {
  return space == Space::SHARED      ? SHARED_WINDOW
         : space == Space::LOCAL     ? LOCAL_WINDOW
         : space == Space::PARAMETER ? PARAMETER_WINDOW
                                     : 0;
}

void decode(Opcode &opcode, Instruction &in) {
  if (bool is_load = opcode.name == "ld"; is_load || opcode.name == "st") {
    in.space = opcode.take_space(), in.mode = opcode.take("nc") ? NOT_COHERENT : COHERENT;
    opcode.take_any({"v2", "v4"}), opcode.take("weak"), opcode.take_cache_hints();
    int bytes = in.type.bytes();
    in.handler = bytes == 1   ? mover<int8_t>(is_load, in.type)
                 : bytes == 2 ? mover<int16_t>(is_load, in.type)
                 : bytes == 4 ? mover<int32_t>(is_load, in.type)
                 : bytes == 8 ? mover<int64_t>(is_load, in.type)
                              : nullptr;
  } else if (opcode.name == "cvta") {
    int64_t window = window_of(opcode.take_space());
    in.offsets[0] += opcode.take("to") ? -window : window;
    in.handler = convert_address;
  } else if (opcode.name == "mapa") {
    opcode.take_space(), in.handler = map_address;
  } else if (opcode.name == "createpolicy" || (opcode.name == "prefetch" && opcode.take_any({"L1", "L2"}))) {
    opcode.modifiers.clear(), in.handler = ignore;
  }
}

const Decoder DECODER(decode);

}  // namespace
