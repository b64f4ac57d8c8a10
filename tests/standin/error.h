// How the stand-in objects to a call or a kernel.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>

// The driver's own numbers.
enum Result {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_PTX = 218,
  INVALID_HANDLE = 400,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_FAILED = 719,
  CAPTURE_UNSUPPORTED = 900,
  UNKNOWN = 999,
};

struct Error : std::runtime_error {
  Result result;
  Error(Result result, const std::string &text) : runtime_error(text), result(result) {}
};

template <class... Words>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Result result, const Words &...words) {
  std::ostringstream text;
  (text << ... << words);
  throw Error(result, text.str());
}
