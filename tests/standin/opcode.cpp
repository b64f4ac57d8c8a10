// From an opcode to the handler that runs it.
#include <cfenv>

#include "error.h"
#include "program.h"

namespace {

auto &decoders() {
  static std::vector<void (*)(Opcode &, Instruction &)> all;
  return all;
}

}  // namespace

bool Opcode::take(const std::string &modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  return found != modifiers.end() && (modifiers.erase(found), true);
}

bool Opcode::take_any(std::initializer_list<const char *> choices) {
  return std::ranges::any_of(choices, [&](const char *choice) { return take(choice); });
}

int Opcode::take_rounding(const std::string &suffix, int otherwise) {
  const std::pair<const char *, int> MODES[] = {
      {"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}};
  for (auto [name, mode] : MODES)
    if (take(name + suffix)) return mode;
  return otherwise;
}

Space Opcode::take_space() {
  if (take_any({"param", "param::entry"})) return Space::PARAMETER;
  if (take_any({"shared", "shared::cta", "shared::cluster"})) return Space::SHARED;
  if (take("local")) return Space::LOCAL;
  return take_any({"global", "const"}) ? Space::GLOBAL : Space::GENERIC;
}

void Opcode::take_cache_hints() {
  take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  std::erase_if(modifiers, [](const std::string &x) { return x.starts_with("L1::") || x.starts_with("L2::"); });
}

Decoder::Decoder(void (*decode)(Opcode &, Instruction &)) { decoders().push_back(decode); }

void decode_instruction(const Opcode &opcode, Instruction &instruction) {
  Opcode rest = opcode;
  Instruction decoded = instruction;
  for (auto decode : decoders()) {
    decode(rest, decoded);
    if (decoded.handler && rest.modifiers.empty()) return void(instruction = std::move(decoded));
    rest = opcode, decoded = instruction;
  }
  fail(INVALID_PTX, "the stand-in does not know the instruction ", instruction.text);
}
