// The warps, blocks and clusters of a launch that is running.
#pragma once

#include <deque>
#include <typeinfo>
#include <utility>

#include "global_memory.h"
#include "launch.h"
#include "shared_memory.h"

template <class Body>
void for_lanes(Mask mask, Body body) {
  for (; mask; mask &= mask - 1) body(__builtin_ctz(mask));
}

// What a family of instructions keeps for a warp, a block or a cluster, for as long as that lives.
struct Extension {
  virtual ~Extension() = default;

  // Called when no warp can go on. Gives whether it did work that it had put off.
  virtual bool advance() { return false; }

  // Called when the cluster has ended, to object to what is left undone.
  virtual void finish() {}
};

class Extensible {
 public:
  // It is made on first use.
  template <class T>
  T &state() {
    for (auto &[type, extension] : extensions)
      if (type == &typeid(T)) return static_cast<T &>(*extension);
    return static_cast<T &>(*extensions.emplace_back(&typeid(T), new T).second);
  }

  std::vector<std::pair<const std::type_info *, std::unique_ptr<Extension>>> extensions;
};

struct Cluster;

struct Block : Extensible {
  Block(Cluster &cluster, unsigned rank);

  Cluster &cluster;
  unsigned rank;
  Dim3 index;
  SharedMemory shared;
  int running_warps = 0;  // that have not exited
};

class Warp : public Extensible {
 public:
  Warp(Block &block, int number);

  void begin_block();

  // Runs until each lane has exited or waits. Gives whether any got further.
  bool run();
  Mask live() const { return live_; }
  std::string describe_wait() const;

  // For a handler: its lanes run this instruction again after the other warps have had a turn.
  void retry() { request_ = Request::RETRY; }

  // For a handler: its lanes go on to the next instruction, but the other warps have a turn first.
  void yield() { request_ = Request::YIELD; }

  // For a handler: whether all of `members` that live are here. If not, it is retried.
  bool gathers(Mask members, Mask here) { return !(members & live_ & ~here) || (retry(), false); }

  // Narrow types have a word each, of which only the low bits mean anything.
  template <class Word>
  Word *row(Operand operand) { return reinterpret_cast<Word *>(&file_[operand.row * LANES]); }

  uint64_t get(Operand x, int lane) { return x.is_wide ? row<uint64_t>(x)[lane] : row<uint32_t>(x)[lane]; }

  void set(Operand x, int lane, uint64_t bits) {
    if (x.is_wide) row<uint64_t>(x)[lane] = bits;
    else row<uint32_t>(x)[lane] = bits;
  }

  Mask where(Operand predicate);
  int thread(int lane) const { return number * LANES + lane; }

  // All that the warp has done, or knows to be done, happens before whoever acquires `clock`.
  void release(Clock &clock);
  void acquire(const Clock &other) { clock.merge(other); }

  // What each lane has done happens before what any does next.
  void converge();

  Accessor accessor(int lane) const { return {&clock, agent, tick, lane}; }

  // For asynchronous work, whose tick comes from `timeline.begin_async()`.
  Accessor accessor(int lane, Tick work) const { return {&clock, agent, work, lane}; }

  // Checked access to any space. A shared address may be that of another block of the cluster.
  const uint8_t *read(Space space, uint64_t address, int size, const Accessor &by);
  uint8_t *write(Space space, uint64_t address, int size, const Accessor &by);

  // The block that a shared address lies in. The address becomes that block's own.
  Block &block_at(uint64_t &address);

  Block &block;
  Cluster &cluster;
  const Launch &launch;
  Timeline &timeline;
  SharedMemory &shared;
  Counters *counters;
  const int number;  // within its block
  Agent agent = 0;
  Tick tick = 0;
  Clock clock;
  Handler watcher = nullptr;  // is shown each instruction before it runs

 private:
  enum class Request { NONE, RETRY, YIELD };

  struct Path {
    int at;
    Mask lanes;
  };

  static void add(std::vector<Path> &paths, Path path);
  bool run_path(Path path);
  uint8_t *place(Space space, uint64_t address, int size, const Accessor &by, bool is_write);

  std::vector<uint32_t> file_;
  std::vector<uint8_t> local_;
  std::vector<Path> paths_, waiting_;  // the hindmost last
  Mask live_ = 0;
  Request request_ = Request::NONE;
};

// The blocks that run together; without clusters, one. It stands for each of the grid's in turn.
struct Cluster : Extensible {
  Cluster(const Launch &launch, Memory &memory, Counters *counters, const Operation &operation);
  void run(Dim3 index);

  const Launch &launch;
  Counters *counters;
  Timeline timeline;
  GlobalMemory global;
  uint64_t instructions = 0;  // that the launch has run
  uint64_t polls = 0;         // times that this cluster's warps have yielded
  Dim3 index;
  std::deque<Block> blocks;
  std::deque<Warp> warps;
};

// Where the generic address space shows the others.
constexpr uint64_t SHARED_WINDOW = 1ull << 56, LOCAL_WINDOW = 2ull << 56, PARAMETER_WINDOW = 3ull << 56;

// Gives the space that a generic address lies in, and makes the address one of that space.
Space resolve(Space space, uint64_t &address);

// A shared address holds, from this bit up, 0 for the block's own memory or 1 more than a rank.
constexpr int RANK_SHIFT = 24;

// The address that each lane names. Those in `mask` must be multiples of `alignment`.
using Addresses = std::array<uint64_t, LANES>;
Addresses addresses_of(Warp &warp, Operand base, int64_t offset, Mask mask, int alignment);

// Adds one access by a warp to its counters, if it has any.
void count_access(Warp &warp, Space space, const Addresses &addresses, Mask mask, int size);
