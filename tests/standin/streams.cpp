// The driver's streams and events, and its copies.
#include <cstring>

#include "calls.h"

namespace {

constexpr uint64_t TASK_NANOSECONDS = 2000, BYTES_PER_NANOSECOND = 64;

uint64_t copy(const Operation &operation, uint64_t to, uint64_t from, size_t size) {
  Bytes staged(from >= Memory::FIRST ? size : 0);
  const void *source = from >= Memory::FIRST ? staged.data() : (const void *)from;
  if (from >= Memory::FIRST) state.memory.read(operation, from, staged.data(), size);
  if (to >= Memory::FIRST) state.memory.write(operation, to, source, size);
  else memcpy((void *)to, source, size);
  return size / BYTES_PER_NANOSECOND;
}

void record(Handle event, Handle stream) {
  Queue &queue = state.idle_queue(stream);
  queue.push([moment = state.mark_next(event, stream)](Past &past) {
    *moment = {past, state.nanoseconds += TASK_NANOSECONDS};
  });
}

uint64_t time_of(Handle handle) {
  const Event &event = state.find<Event>(handle);
  if (!event.is_timed || !event.mark.queue) fail(INVALID_HANDLE, "an event is untimed or unrecorded");
  if (!event.mark.moment->nanoseconds) fail(ILLEGAL_STATE, "an event has not been waited for");
  return *event.mark.moment->nanoseconds;
}

}  // namespace

void State::submit(const void *handle, Task task) {
  if (auto &capture = stream(handle).capture) {
    const void *last = capture->nodes.empty() ? nullptr : capture->nodes.back().handle;
    capture->add(std::move(task), &last, last != nullptr);
    return;
  }
  stream(handle).queue->push([task = std::move(task), awaited = operations](Past &past) {
    state.perform(task, past, awaited);
  });
}

void State::perform(const Task &task, Past &past, uint32_t awaited) {
  uint32_t id = ++operations;
  past.merge({0, awaited});
  past.merge({id, id});
  nanoseconds += TASK_NANOSECONDS;
  if (task.run) nanoseconds += task.run({id, past, awaited, task.is_dependent});
}

std::shared_ptr<Moment> State::mark_next(const void *event, const void *handle) {
  auto queue = stream(handle).queue;
  return (find<Event>(event).mark = {queue, queue->pushed() + 1}).moment;
}

// Host memory counts as pinned, so even a copy from or to it waits for its turn.
CALL(cuMemcpyAsync, (uint64_t to, uint64_t from, size_t size, Handle stream), {
  for (uint64_t address : {to, from})
    if (address >= Memory::FIRST) state.memory.find(address, size);
  state.copied_bytes += size;
  state.submit(stream, {[=](const Operation &operation) { return copy(operation, to, from, size); }});
})

CALL(cuMemsetD32Async, (uint64_t to, unsigned value, size_t count, Handle stream), {
  state.submit(stream, {[=](const Operation &operation) {
    return copy(operation, to, uint64_t(std::vector(count, value).data()), 4 * count);
  }});
})

CALL(cuStreamCreate, (Handle *stream, unsigned), { state.create<Stream>(stream); })
RELEASE(cuStreamDestroy_v2, (Handle stream), {
  auto queue = state.find<Stream>(stream).queue;
  state.destroy<Stream>(stream);
  queue->finish();
})
CALL(cuStreamSynchronize, (Handle stream), { state.idle_queue(stream).finish(); })

CALL(cuStreamWaitEvent, (Handle stream, Handle event, unsigned), {
  state.idle_queue(stream).push(
      [mark = state.find<Event>(event).mark](Past &past) { past.merge(mark.reach().past); });
})

CALL(cuEventCreate, (Handle *event, unsigned flags), {
  constexpr unsigned DISABLE_TIMING = 2;
  state.create<Event>(event).is_timed = !(flags & DISABLE_TIMING);
})
RELEASE(cuEventDestroy_v2, (Handle event), { state.destroy<Event>(event); })
RELEASE(cuEventSynchronize, (Handle event), { state.find<Event>(event).mark.reach(); })
RELEASE(cuEventRecord, (Handle event, Handle stream), { record(event, stream); })

// The clock moves only with the work that is done, so times repeat.
CALL(cuEventElapsedTime, (float *milliseconds, Handle start, Handle end), {
  *milliseconds = int64_t(time_of(end) - time_of(start)) / 1e6;
})
