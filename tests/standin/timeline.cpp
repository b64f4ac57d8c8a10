#include "timeline.h"

#include "error.h"

void merge(Knowledge &known, const Knowledge &more) {
  for (auto [agent, tick] : more) known[agent] = std::max(known[agent], tick);
}

void Clock::merge(const Clock &other) {
  for (unsigned at = 0; at < AGENTS; at++) near[at] = std::max(near[at], other.near[at]);
  has_awaited_grids |= other.has_awaited_grids;
  if (!other.far || other.far == far) return;
  auto both = std::make_shared<Knowledge>(*other.far);
  if (far) ::merge(*both, *far);
  far = *both == *other.far ? other.far : both;  // sharing one makes the next merge free
}

Agent Timeline::new_agent() {
  if (next_agent_ - first_agent_ == Clock::AGENTS)
    fail(LAUNCH_FAILED, "the stand-in follows at most ", Clock::AGENTS, " warps and mbarriers");
  return next_agent_++;
}

Tick Timeline::new_tick(Agent agent) {
  Tick tick = ticks_.size();
  if (tick >> TICK_BITS) fail(LAUNCH_FAILED, "the launch synchronises too often for the stand-in");
  ticks_.push_back({agent, tick});
  return tick;
}

void Timeline::include(Clock &clock, Tick tick) const {
  Tick &known = clock.near.at(agent_of(tick) - first_agent_);
  known = std::max(known, tick);
}

// A clock may be left from an earlier cluster, whose ticks say nothing about this one's agents.
Knowledge Timeline::exported(const Clock &clock) const {
  Knowledge known = clock.far ? *clock.far : Knowledge();
  for (Agent agent = first_agent_; agent < next_agent_; agent++)
    if (Tick tick = clock.near[agent - first_agent_]; tick >= first_tick_) known[agent] = tick;
  return known;
}

void Timeline::import(Clock &clock, const Knowledge &known) const {
  Clock more;
  auto first_near = known.lower_bound(first_agent_);
  for (auto at = first_near; at != known.end(); at++) include(more, at->second);
  if (first_near != known.begin()) more.far = std::make_shared<Knowledge>(known.begin(), first_near);
  clock.merge(more);
}

bool Timeline::knows(const Knowledge &known, Agent agent, Tick tick) {
  auto found = known.find(agent);
  return found != known.end() && tick <= found->second;
}
