// How a warp runs: its lanes fork at branches, and the hindmost go first so that they meet again.
#include "warp.h"

Warp::Warp(Block &block, int number)
    : block(block), cluster(block.cluster), launch(cluster.launch), timeline(cluster.timeline),
      shared(block.shared), counters(cluster.counters), number(number), file_(launch.kernel->file),
      local_(LANES * launch.kernel->local_bytes) {}

void Warp::begin_block() {
  for (auto [operand, special] : launch.kernel->specials)
    for (int lane = 0; lane < LANES; lane++) set(operand, lane, special(*this, lane));
  live_ = ALL_LANES >> std::max<int>(thread(LANES) - launch.block.count(), 0);
  waiting_.assign(1, {0, live_});
  agent = timeline.new_agent(), tick = timeline.new_tick(agent);
  clock = {}, watcher = nullptr;
  block.running_warps++;
}

Mask Warp::where(Operand predicate) {
  Mask set = 0;
  const uint32_t *bits = row<uint32_t>(predicate);
  for (int lane = 0; lane < LANES; lane++) set |= (bits[lane] & 1) << lane;
  return predicate.is_negated ? ~set : set;
}

void Warp::release(Clock &to) {
  to.merge(clock), timeline.include(to, tick);
  tick = timeline.new_tick(agent);
}

void Warp::converge() {
  timeline.include(clock, tick);
  tick = timeline.new_tick(agent);
}

void Warp::add(std::vector<Path> &paths, Path path) {
  auto place = std::ranges::find_if(paths, [&](Path other) { return other.at <= path.at; });
  if (place != paths.end() && place->at == path.at) place->lanes |= path.lanes;
  else if (path.lanes) paths.insert(place, path);
}

// Stops where the path forks or waits, or where it meets the next one.
bool Warp::run_path(Path path) {
  auto [at, lanes] = path;
  const Instruction *code = launch.kernel->instructions.data();
  uint64_t count = 0;
  try {
    for (int meeting = paths_.empty() ? INT32_MAX : paths_.back().at; lanes && at < meeting; count++) {
      const Instruction &in = code[at];
      Mask active = in.is_guarded ? lanes & where(in.guard) : lanes;
      if (!active) {
        at++;
      } else if (in.flow == Flow::BRANCH) {
        if (active == lanes) at = in.target;
        else add(paths_, {in.target, active}), lanes &= ~active, at++, meeting = 0;
      } else if (in.flow == Flow::RETURN) {
        live_ &= ~active, lanes &= ~active, at++;
        block.running_warps -= !live_;
      } else {
        if (in.flow == Flow::NEXT || gathers(ALL_LANES, active)) {
          if (watcher) watcher(*this, in, active);
          in.has_run = true, in.handler(*this, in, active);
        }
        if (request_ == Request::NONE) {
          at++;
          continue;
        }
        bool goes_on = std::exchange(request_, Request::NONE) == Request::YIELD;
        add(waiting_, {at + goes_on, std::exchange(lanes, 0)});
        count += goes_on, cluster.polls += goes_on;
        break;
      }
    }
  } catch (const Error &error) {
    fail(error.result, code[at].text, ": ", error.what());
  }
  add(paths_, {at, lanes});
  cluster.instructions += count;
  return count;
}

bool Warp::run() {
  bool has_advanced = false;
  for (paths_.swap(waiting_); !paths_.empty();) {
    Path path = paths_.back();
    paths_.pop_back();
    has_advanced |= run_path(path);
  }
  return has_advanced;
}

std::string Warp::describe_wait() const {
  if (!live_) return "has exited";
  std::string text = waiting_.size() > 1 ? "is divided, at" : "waits at";
  for (Path path : waiting_)
    text += " " + launch.kernel->instructions[path.at].text + " (instruction " + std::to_string(path.at) + ")";
  return text;
}

Space resolve(Space space, uint64_t &address) {
  if (space != Space::GENERIC) return space;
  uint64_t window = address >> 56 << 56;
  space = window == SHARED_WINDOW      ? Space::SHARED
          : window == LOCAL_WINDOW     ? Space::LOCAL
          : window == PARAMETER_WINDOW ? Space::PARAMETER
                                       : Space::GLOBAL;
  if (space != Space::GLOBAL) address -= window;
  return space;
}

Block &Warp::block_at(uint64_t &address) {
  uint64_t rank = (address >> RANK_SHIFT) - 1;
  if (rank >= cluster.blocks.size()) return block;
  if (!cluster.blocks[rank].running_warps)
    fail(ILLEGAL_ADDRESS, "it touches the shared memory of a block that has exited");
  address &= (1 << RANK_SHIFT) - 1;
  return cluster.blocks[rank];
}

uint8_t *Warp::place(Space space, uint64_t address, int size, const Accessor &by, bool is_write) {
  auto access = [&](auto &memory) {
    return is_write ? memory.write(address, size, by) : const_cast<uint8_t *>(memory.read(address, size, by));
  };
  switch (resolve(space, address)) {
    case Space::SHARED: return access(block_at(address).shared);
    case Space::PARAMETER:
      if (uint64_t all = launch.parameters.size(); !is_write && address < all && address + size <= all)
        return const_cast<uint8_t *>(&launch.parameters[address]);
      fail(ILLEGAL_ADDRESS, "an access writes the parameters, or is out of their bounds");
    case Space::LOCAL:
      if (uint64_t own = launch.kernel->local_bytes; address < own && address + size <= own)
        return &local_.at(by.lane * own + address);
      fail(ILLEGAL_ADDRESS, "an access is out of bounds in local memory");
    default: return access(cluster.global);
  }
}

const uint8_t *Warp::read(Space space, uint64_t address, int size, const Accessor &by) {
  return place(space, address, size, by, false);
}

uint8_t *Warp::write(Space space, uint64_t address, int size, const Accessor &by) {
  return place(space, address, size, by, true);
}

Addresses addresses_of(Warp &warp, Operand base, int64_t offset, Mask mask, int alignment) {
  Addresses addresses;
  if (base.is_wide)
    for (int lane = 0; lane < LANES; lane++) addresses[lane] = warp.row<uint64_t>(base)[lane] + offset;
  else
    for (int lane = 0; lane < LANES; lane++) addresses[lane] = uint32_t(warp.row<uint32_t>(base)[lane] + offset);
  uint64_t all = 0;
  for (int lane = 0; lane < LANES; lane++) all |= addresses[lane] & -uint64_t(mask >> lane & 1);
  if (all & (alignment - 1)) fail(ILLEGAL_ADDRESS, "an access of ", alignment, " bytes is misaligned");
  return addresses;
}
