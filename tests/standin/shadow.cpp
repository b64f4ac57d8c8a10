#include "shadow.h"

#include "error.h"

void Shadow::split(int shift) {
  int by = shift_ - shift;
  cells_.resize(cells_.size() << by);
  for (size_t at = cells_.size(); at-- > 0;) cells_[at] = cells_[at >> by];
  shift_ = shift;
}

// Lists do not tell the lanes of a warp apart.
bool RaceDetector::is_superseded(Stamp read, const Accessor &by) const {
  return timeline_.agent_of(read.tick()) == by.agent || timeline_.precedes(read.tick(), *by.clock);
}

void RaceDetector::add_reader(Cell &cell, const Accessor &by) {
  Tick last = cell.read.tick();
  // One reader from another cluster is witness enough, and a list of all would be long.
  if (timeline_.is_of_earlier_cluster(last)) return;
  if (timeline_.agent_of(last) == by.agent) {
    cell.read = Stamp::of(by).of_several_lanes();
    return;
  }
  Link from{cell.read.of_several_lanes(), cell.other_reads};
  Recent &recent = recent_[(last * 5 + from.next) % recent_.size()];
  if (recent.tick != by.tick || recent.from.read != from.read || recent.from.next != from.next) {
    uint32_t list = 0;
    for (Link link = from; link.read; link = links_[link.next])
      if (!is_superseded(link.read, by)) links_.push_back({link.read, list}), list = links_.size() - 1;
    recent = {from, by.tick, list};
  }
  cell.read = Stamp::of(by), cell.other_reads = recent.list;
}

void RaceDetector::check_other_reads(const Cell &cell, const Accessor &by) const {
  for (Link link = links_[cell.other_reads]; link.read; link = links_[link.next])
    if (!is_superseded(link.read, by) && conflicts(link.read, by))
      race("writes what", link.read, "reads", by);
}

void RaceDetector::race(const char *does, Stamp other, const char *other_does, const Accessor &by) const {
  Tick tick = other.tick();
  const char *who = timeline_.is_in_flight(tick)            ? "unfinished asynchronous work"
                    : timeline_.is_of_earlier_cluster(tick) ? "another block"
                    : timeline_.agent_of(tick) == by.agent  ? "another lane of its warp"
                                                            : "another warp";
  fail(LAUNCH_FAILED, "a race in ", space_, " memory: a thread ", does, " ", who, " ", other_does);
}
