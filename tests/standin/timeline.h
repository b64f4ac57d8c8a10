// What happens before what within one launch, by vector clocks.
//
// An agent is a warp, or something that finishes asynchronous work, such as an mbarrier. Its life is
// cut into ticks, each of which ends with a release. Ticks are numbered through the whole launch.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

using Tick = uint32_t;
using Agent = uint32_t;

// The last tick of each agent that is known to be over, in a form that outlives a cluster.
using Knowledge = std::map<Agent, Tick>;
void merge(Knowledge &known, const Knowledge &more);

// The same, for use within the cluster that is running.
struct Clock {
  static constexpr unsigned AGENTS = 128;

  std::array<Tick, AGENTS> near = {};    // of this cluster's agents
  std::shared_ptr<const Knowledge> far;  // of those of earlier clusters
  bool has_awaited_grids = false;        // by griddepcontrol.wait

  void merge(const Clock &other);
};

// Who touches memory, and when.
struct Accessor {
  static constexpr int WHOLE_WARP = 32;  // in place of a lane, as for ldmatrix

  const Clock *clock;  // what happens before the access
  Agent agent;
  Tick tick;
  int lane;
  bool is_strong = false;  // atomic, volatile, relaxed, acquire or release
};

class Timeline {
 public:
  static constexpr int TICK_BITS = 25;

  void begin_cluster() { first_agent_ = next_agent_, first_tick_ = ticks_.size(); }
  Agent new_agent();
  Tick new_tick(Agent agent);

  // Accesses that bear this tick happen before nothing, until it is completed.
  Tick begin_async() { return new_tick(NOBODY); }

  // From now on `work` counts as a part of `tick`.
  void complete(Tick work, Tick tick) { ticks_[work] = ticks_[tick]; }

  // Has `clock` know that `tick` is over, and so are the earlier ones of its agent.
  void include(Clock &clock, Tick tick) const;

  Agent agent_of(Tick tick) const { return ticks_[tick].agent; }
  bool is_in_flight(Tick tick) const { return agent_of(tick) == NOBODY; }
  bool is_of_earlier_cluster(Tick tick) const { return tick < first_tick_; }

  bool precedes(Tick tick, const Clock &clock) const {
    auto [agent, counts_as] = ticks_[tick];
    if (agent >= first_agent_) return counts_as <= clock.near[agent - first_agent_];
    return clock.far && knows(*clock.far, agent, counts_as);
  }

  Knowledge exported(const Clock &clock) const;
  void import(Clock &clock, const Knowledge &known) const;

 private:
  static constexpr Agent NOBODY = 0;
  static bool knows(const Knowledge &known, Agent agent, Tick tick);

  struct Entry {
    Agent agent;
    Tick counts_as;
  };

  std::vector<Entry> ticks_{1};  // no access bears tick 0
  Agent first_agent_ = 1, next_agent_ = 1;
  Tick first_tick_ = 1;
};
