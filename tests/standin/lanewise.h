// Handlers for instructions that compute each lane's result from that lane's operands.
#pragma once

#include "warp.h"

template <class T>
using Word = std::conditional_t<sizeof(T) >= 4, T, uint32_t>;

// Out of line, since hundreds of handlers share it.
template <class Word>
[[gnu::noinline]] void keep_active(Word *target, const Word *results, Mask mask) {
  for (int lane = 0; lane < LANES; lane++) target[lane] = mask >> lane & 1 ? results[lane] : target[lane];
}

// Makes a handler of a function of one lane. It computes all lanes, and keeps the active ones.
template <class Function, class Result, class... Arguments>
struct Lanewise {
  static void run(Warp &warp, const Instruction &in, Mask mask) {
    compute(warp, in, mask, std::index_sequence_for<Arguments...>());
  }

  template <size_t... AT>
  static void compute(Warp &warp, const Instruction &in, Mask mask, std::index_sequence<AT...>) {
    Word<Result> results[LANES], *target = warp.row<Word<Result>>(in.operands[0]);
    [&](const Word<Arguments> *...rows) {
      for (int lane = 0; lane < LANES; lane++) results[lane] = Function()(Arguments(rows[lane])...);
    }(warp.row<Word<Arguments>>(in.operands[1 + AT])...);
    if (mask == ALL_LANES) memcpy(target, results, sizeof results);
    else keep_active(target, results, mask);
  }
};

template <class Function, class Result, class... Arguments>
Handler handler_of(Function, Result (*)(Arguments...)) {
  return Lanewise<Function, Result, Arguments...>::run;
}

template <class Function>
Handler lanewise(Function function) { return handler_of(function, +function); }

#define LANEWISE(parameters, ...) lanewise([] parameters { return __VA_ARGS__; })

// By the opcode without its types, such as mul.lo. A plain list builds much faster than a map.
using Handlers = std::vector<std::pair<std::string_view, Handler>>;

inline Handlers operator+(Handlers some, const Handlers &more) {
  some.insert(some.end(), more.begin(), more.end());
  return some;
}

// Takes all the modifiers if it finds one.
inline Handler take_handler(const Handlers &handlers, Opcode &opcode) {
  std::string name = opcode.name;
  for (const std::string &modifier : opcode.modifiers) name += "." + modifier;
  for (auto [known, handler] : handlers)
    if (known == name) return opcode.modifiers.clear(), handler;
  return nullptr;
}

template <class T>
Handlers comparisons() {
  return {
      {"mov", LANEWISE((T a), a)},
      {"selp", LANEWISE((T a, T b, uint32_t p), p & 1 ? a : b)},
      {"setp.eq", LANEWISE((T a, T b), a == b)},
      {"setp.ne", LANEWISE((T a, T b), a < b || a > b)},
      {"setp.lt", LANEWISE((T a, T b), a < b)},
      {"setp.le", LANEWISE((T a, T b), a <= b)},
      {"setp.gt", LANEWISE((T a, T b), a > b)},
      {"setp.ge", LANEWISE((T a, T b), a >= b)},
  };
}
