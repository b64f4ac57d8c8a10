// Defining the exported functions of libcuda.so.1.
#pragma once

#include "state.h"

inline State &state = *new State;  // never destroyed: libraries may still call as the process ends

template <class Body>
int guarded(const char *name, Body body) {
  std::lock_guard guard(state.lock);
  state.calls[name]++;
  try {
    body();
    return SUCCESS;
  } catch (const Error &error) {
    state.errors += std::string(name) + ": " + error.what() + "\n";
    return error.result;
  }
}

// Tests make each call fail in turn, but for those that only give something back.
inline void may_fail() {
  if (!state.is_initialised) fail(NOT_INITIALIZED, "cuInit has not succeeded");
  if (state.settings.failing_call && --state.settings.failing_call == 0) fail(UNKNOWN, "as asked");
}

#define EXPORT extern "C" __attribute__((visibility("default")))
#define RELEASE(name, parameters, ...) \
  EXPORT int name parameters { return guarded(#name, [&] __VA_ARGS__); }
#define CALL(name, parameters, ...) RELEASE(name, parameters, { may_fail(); __VA_ARGS__ })

using Handle = void *;
