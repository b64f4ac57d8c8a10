// Streams that put work off for as long as the rules allow, so that a missing wait shows.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "order.h"

class Queue {
 public:
  // It gets all that the stream has put before it, and adds what it does.
  using Work = std::function<void(Past &)>;

  void push(Work work) { pending_.push_back(std::move(work)); }

  uint64_t pushed() const { return done_ + pending_.size(); }

  void run_until(uint64_t count) {
    while (done_ < count) {
      Work work = std::move(pending_.front());
      pending_.pop_front(), done_++;
      try {
        work(past_);
      } catch (...) {  // what follows a failure would only fail for want of its results
        done_ += std::exchange(pending_, {}).size();
        throw;
      }
    }
  }

  void finish() { run_until(pushed()); }

 private:
  std::deque<Work> pending_;
  uint64_t done_ = 0;
  Past past_;
};

// What is known at a mark, once its stream has reached it.
struct Moment {
  Past past;
  std::optional<uint64_t> nanoseconds;
};

// A point in a stream's work. One that was never recorded has been passed.
struct Mark {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;
  std::shared_ptr<Moment> moment = std::make_shared<Moment>();

  const Moment &reach() const {
    if (queue) queue->run_until(count);
    return *moment;
  }
};
