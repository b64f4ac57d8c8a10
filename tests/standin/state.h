// The driver's objects, and the rules that every call is held to.
#pragma once

#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "launch.h"
#include "streams.h"

struct Object {
  int device = -1;
  virtual ~Object() = default;
};

struct Function {
  std::shared_ptr<Kernel> kernel;
  int device;
  unsigned max_shared_bytes = 48 << 10;
};

struct Module : Object {
  std::map<std::string, Function> functions;
  std::vector<uint64_t> tables;
};

struct Event : Object {
  Mark mark;
  bool is_timed = true;
};

// A launch, a copy or the record of an event, on a stream or in a graph.
struct Task {
  std::function<uint64_t(const Operation &)> run;  // gives the nanoseconds that it took
  std::string kernel;                              // empty for all but launches
  bool is_dependent = false;
  const void *event = nullptr;
};

struct Node {
  const void *handle;
  Task task;
  std::vector<size_t> predecessors;
};

struct Graph : Object {
  std::vector<Node> nodes;

  size_t index_of(const void *node) const;
  void *add(Task task, const void *const *predecessors, size_t count);
};

// Launches that are still waiting keep the nodes as they were.
struct GraphExec : Object {
  const void *source;
  std::shared_ptr<std::vector<Node>> nodes;
};

struct Stream : Object {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::optional<Graph> capture;  // a chain, as the libraries of release 0.1.0 record it
};

struct Buffer : Object {};

// A device's primary context.
struct Context {
  int device = 0, retained = 0;
  Stream default_stream;
};

struct Settings {
  int devices = 1, capability = 80, version = 13000;
  uint64_t memory = 8ull << 30;
  int failing_call = 0;  // counts down to a call that fails
  int counts = 0;        // whether launches are counted
  int multiprocessors = 108;
  int dropped_edge = 0;  // which of each graph's edges is ignored, counted from 1
};

struct State {
  static constexpr int MAX_DEVICES = 8;
  static inline thread_local std::vector<Context *> current;

  std::mutex lock;
  Settings settings;
  bool is_initialised = false;
  Context contexts[MAX_DEVICES];
  Memory memory;
  std::map<const void *, std::unique_ptr<Object>> objects;
  std::string errors, launches;  // one to a line
  std::map<std::string, int> calls;
  std::shared_ptr<std::vector<Node>> latest_graph;  // to be launched
  uint32_t operations = 0;  // that have run, and so that the host has waited for
  uint64_t nanoseconds = 0, copied_bytes = 0;

  Context &context() {
    if (current.empty() || !current.back()->retained) fail(INVALID_CONTEXT, "no context is current");
    return *current.back();
  }

  template <class T>
  T &create(void **handle) {
    auto object = std::make_unique<T>();
    object->device = context().device, *handle = object.get();
    return static_cast<T &>(*(objects[*handle] = std::move(object)));
  }

  template <class T>
  T &find(const void *handle) {
    auto found = objects.find(handle);
    T *object = found == objects.end() ? nullptr : dynamic_cast<T *>(found->second.get());
    if (!object) fail(INVALID_HANDLE, "a handle is destroyed, or of another kind");
    if (object->device != context().device) fail(INVALID_HANDLE, "a handle is of another context");
    return *object;
  }

  template <class T>
  void destroy(const void *handle) { find<T>(handle), objects.erase(handle); }

  // 0 and 1 name the default stream.
  Stream &stream(const void *handle) {
    return uintptr_t(handle) <= 1 ? context().default_stream : find<Stream>(handle);
  }

  Queue &idle_queue(const void *handle) {
    if (stream(handle).capture) fail(CAPTURE_UNSUPPORTED, "the stream is being captured");
    return *stream(handle).queue;
  }

  void submit(const void *handle, Task task);

  // Runs a task after `past`, which then includes it. `awaited` is `operations` as it was submitted.
  void perform(const Task &task, Past &past, uint32_t awaited);

  // Makes an event stand for the end of the next work that is pushed, which fills in the moment.
  std::shared_ptr<Moment> mark_next(const void *event, const void *stream);
};
