// Which of the device's operations are ordered before which.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

// A set of operations, as runs of their ids. Most sets are one run.
class Past {
 public:
  Past(uint32_t first = 0, uint32_t last = 0) : runs_{{first, last}} {}

  bool has(uint32_t id) const {
    for (auto [first, last] : runs_)
      if (id <= last) return id >= first;
    return false;
  }

  void merge(const Past &other) {
    std::vector<Run> all;
    std::ranges::merge(runs_, other.runs_, std::back_inserter(all));
    runs_.clear();
    for (Run run : all) {
      if (runs_.empty() || run.first > runs_.back().second + 1) runs_.push_back(run);
      else runs_.back().second = std::max(runs_.back().second, run.second);
    }
  }

 private:
  using Run = std::pair<uint32_t, uint32_t>;
  std::vector<Run> runs_;
};

// One execution of a launch or a copy.
struct Operation {
  uint32_t id = 0;      // from 1, in the order that they run; 0 precedes all
  Past past;            // itself, and all that streams, events, edges or the host put before it
  uint32_t awaited = 0; // the host had waited for all up to this one, when it submitted this
  bool is_dependent = false;

  bool follows(uint32_t earlier) const { return past.has(earlier); }

  // A dependent launch may start while any of the work before it still runs.
  bool follows_before_wait(uint32_t earlier) const {
    return is_dependent ? earlier <= awaited || earlier == id : follows(earlier);
  }
};
