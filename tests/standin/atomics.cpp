// Atomics, fences, and the loads and stores that order others, by the PTX memory model.
//
// A strong write passes on what its warp had done at its last fence, or by now if it is a release.
// A strong read learns that at its warp's next fence, or at once if it is an acquire. Order is kept
// for a warp as a whole, so one lane's fence also stands for the others'.
#include "half.h"
#include "warp.h"

namespace {

enum { ACQUIRE = 1, RELEASE = 2, ONLY_IN_CLUSTER = 4 };

// Knowledge for each scope. Only that of the whole device reaches other clusters.
struct Fences : Extension {
  Knowledge for_cluster, for_device, observed;
};

// As `GlobalMemory::released`, for the threads of this cluster, and for shared memory too.
struct ReleasedNearby : Extension {
  std::map<const uint8_t *, Knowledge> at;
};

Knowledge released_by(Warp &warp) {
  Clock clock;
  warp.release(clock);
  return warp.timeline.exported(clock);
}

Accessor strong(Warp &warp, int lane) {
  Accessor by = warp.accessor(lane);
  by.is_strong = true;
  return by;
}

// One lane's strong access, and the knowledge that goes with the value.
struct Location {
  Warp &warp;
  int order;
  uint64_t address;
  const uint8_t *bytes;

  bool reaches_device() const { return address >= Memory::FIRST && !(order & ONLY_IN_CLUSTER); }

  void observe() const {
    auto learn = [&](const auto &released, auto key) {
      auto found = released.find(key);
      if (found == released.end()) return;
      if (order & ACQUIRE) warp.timeline.import(warp.clock, found->second);
      else merge(warp.state<Fences>().observed, found->second);
    };
    learn(warp.cluster.state<ReleasedNearby>().at, bytes);
    if (reaches_device()) learn(warp.cluster.global.released, address);
  }

  // A store ends a release sequence, and an atomic continues it.
  void publish(bool continues) const {
    const Fences &fences = warp.state<Fences>();
    Knowledge now = order & RELEASE ? released_by(warp) : Knowledge();
    auto pass_on = [&](auto &released, auto key, const Knowledge &known) {
      if (!continues) released.erase(key);
      if (!known.empty()) merge(released[key], known);
    };
    pass_on(warp.cluster.state<ReleasedNearby>().at, bytes, order & RELEASE ? now : fences.for_cluster);
    if (reaches_device()) pass_on(warp.cluster.global.released, address, order & RELEASE ? now : fences.for_device);
  }
};

void fence(Warp &warp, const Instruction &in, Mask) {
  Fences &fences = warp.state<Fences>();
  if (in.mode & ACQUIRE) warp.timeline.import(warp.clock, std::exchange(fences.observed, {}));
  if (in.mode & RELEASE) fences.for_cluster = released_by(warp);
  if (in.mode & RELEASE && !(in.mode & ONLY_IN_CLUSTER)) fences.for_device = fences.for_cluster;
}

void load(Warp &warp, const Instruction &in, Mask mask) {
  int bytes = in.type.bytes(), count = in.widths[0], spare = 64 - 8 * bytes;
  Addresses addresses = addresses_of(warp, in.operands[count], in.offsets[0], mask, count * bytes);
  count_access(warp, in.space, addresses, mask, count * bytes);
  for_lanes(mask, [&](int lane) {
    const uint8_t *source = warp.read(in.space, addresses[lane], count * bytes, strong(warp, lane));
    for (int at = 0; at < count; at++) {
      uint64_t value = 0;
      memcpy(&value, source + at * bytes, bytes);
      warp.set(in.operands[at], lane, in.type.kind == 's' ? int64_t(value << spare) >> spare : value);
    }
    Location{warp, in.mode, addresses[lane], source}.observe();
  });
  warp.yield();  // it may be polling
}

void store(Warp &warp, const Instruction &in, Mask mask) {
  int bytes = in.type.bytes(), count = in.widths[1];
  Addresses addresses = addresses_of(warp, in.operands[0], in.offsets[0], mask, count * bytes);
  count_access(warp, in.space, addresses, mask, count * bytes);
  for_lanes(mask, [&](int lane) {
    uint8_t *target = warp.write(in.space, addresses[lane], count * bytes, strong(warp, lane));
    for (int at = 0; at < count; at++) {
      uint64_t value = warp.get(in.operands[1 + at], lane);
      memcpy(target + at * bytes, &value, bytes);
    }
    Location{warp, in.mode, addresses[lane], target}.publish(false);
  });
}

enum Update { ADD, MIN, MAX, AND, OR, XOR, INC, DEC, EXCH, CAS };
constexpr const char *UPDATE_NAMES[] = {"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"};

template <class T>
T updated(Update update, T old, T b, T c) {
  if constexpr (std::is_floating_point_v<T>) return old + b;
  else switch (update) {
    case ADD: return old + b;
    case MIN: return std::min(old, b);
    case MAX: return std::max(old, b);
    case AND: return old & b;
    case OR: return old | b;
    case XOR: return old ^ b;
    case INC: return old >= b ? 0 : old + 1;
    case DEC: return old == 0 || old > b ? b : old - 1;
    case EXCH: return b;
    default: return old == b ? c : old;
  }
}

// `red` is `atom` without a result, and it acquires nothing.
template <class T>
void update(Warp &warp, const Instruction &in, Mask mask) {
  bool has_result = in.text.starts_with("atom");
  const Operand *operands = &in.operands[has_result];
  Addresses addresses = addresses_of(warp, operands[0], in.offsets[0], mask, sizeof(T));
  for_lanes(mask, [&](int lane) {
    const uint8_t *source = warp.read(in.space, addresses[lane], sizeof(T), strong(warp, lane));
    Location location{warp, in.mode, addresses[lane], source};
    if (has_result) location.observe();
    T &value = *reinterpret_cast<T *>(warp.write(in.space, addresses[lane], sizeof(T), strong(warp, lane)));
    T b = bits_as<T>(warp.get(operands[1], lane)), c = bits_as<T>(warp.get(in.operands.back(), lane));
    T old = std::exchange(value, updated(Update(in.target), value, b, c));
    if (has_result) warp.set(in.operands[0], lane, bits_as<uint64_t>(old));
    location.publish(true);
  });
  if (has_result) warp.yield();
}

Handler updater(Type type) {
  if (type.count > 1 || (type.bits != 32 && type.bits != 64)) return nullptr;
  if (type.kind == 'f') return type.bits == 32 ? update<float> : update<double>;
  if (type.kind == 's') return type.bits == 32 ? update<int32_t> : update<int64_t>;
  return type.bits == 32 ? update<uint32_t> : update<uint64_t>;
}

int take_order(Opcode &opcode, int otherwise) {
  int order = opcode.take_any({"acq_rel", "sc"})         ? ACQUIRE | RELEASE
              : opcode.take("acquire")                   ? ACQUIRE
              : opcode.take("release")                   ? RELEASE
              : opcode.take_any({"relaxed", "volatile"}) ? 0
                                                         : otherwise;
  opcode.take_any({"gpu", "gl", "sys"});
  return opcode.take_any({"cta", "cluster"}) ? order | ONLY_IN_CLUSTER : order;
}

void decode(Opcode &opcode, Instruction &in) {
  constexpr int WEAK = -1;
  if (opcode.name == "fence" || opcode.name == "membar") {
    in.mode = take_order(opcode, ACQUIRE | RELEASE), in.handler = fence;
  } else if (opcode.name == "ld" || opcode.name == "st") {
    if ((in.mode = take_order(opcode, WEAK)) == WEAK || in.type.bytes() > 8) return;
    in.space = opcode.take_space(), opcode.take_any({"v2", "v4"}), opcode.take_cache_hints();
    in.handler = opcode.name == "ld" ? load : store;
  } else if (opcode.name == "atom" || opcode.name == "red") {
    in.mode = take_order(opcode, 0), in.space = opcode.take_space(), opcode.take_cache_hints();
    for (int at = ADD; at <= CAS && !in.handler; at++)
      if (opcode.take(UPDATE_NAMES[at])) in.target = at, in.handler = updater(in.type);
  }
}

const Decoder DECODER(decode);

}  // namespace
