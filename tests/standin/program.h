// A PTX kernel, decoded so that one instruction runs on all the lanes of a warp at once.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "memory.h"

constexpr int LANES = 32;
using Mask = uint32_t;

// A register or a literal. Each has a row of 32 words in a warp's file, or two if it is wide.
struct Operand {
  uint32_t row = 0;
  bool is_wide = false;
};

struct Type {
  char kind = 0;  // b, u, s, f, or p for a predicate
  int bits = 0;
  int bytes() const { return bits / 8; }
};

enum class Space { GENERIC, PARAMETER, GLOBAL, SHARED, LOCAL };
enum class Flow { NEXT, BRANCH, RETURN, BARRIER, WHOLE_WARP };

class Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, Mask);

struct Instruction {
  Handler handler = nullptr, inner = nullptr;
  Flow flow = Flow::NEXT;
  bool is_guarded = false, is_negated = false;
  Operand guard;
  std::vector<Operand> operands;  // with vectors spread out, and addresses as their registers
  int64_t offsets[2] = {};        // of the addresses
  int target = 0;                 // of a branch
  Type type, source_type;
  Space space = Space::GENERIC;
  int mode = 0;  // of rounding
  bool saturates = false, starts_with_vector = false;
  std::string text;
};

// An opcode such as mul.wide.s32, cut at its dots.
struct Opcode {
  std::string name;
  std::vector<std::string> modifiers;
  std::vector<Type> types;

  // Each modifier must be taken by whoever decodes the instruction, or it is refused.
  bool take(const std::string &modifier) {
    auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
    return found != modifiers.end() && (modifiers.erase(found), true);
  }
};

struct Kernel {
  std::string name;
  std::vector<Instruction> instructions;
  std::vector<uint32_t> file;  // a warp's registers as it starts, with the literals in place
  Operand thread_index, block_index;
  int parameters = 0, max_threads = 1024, local_bytes = 0;
};

using Kernels = std::map<std::string, std::shared_ptr<Kernel>>;

// The addresses of the tables that the text defines are added to `tables`.
Kernels parse_ptx(const std::string &text, Memory &memory, std::vector<uint64_t> &tables);

// Each sets the instruction's handler if the opcode is one of its own.
void decode_arithmetic(Opcode &opcode, Instruction &instruction);
void decode_conversion(Opcode &opcode, Instruction &instruction);
void decode_access(Opcode &opcode, Instruction &instruction);
void decode_matrix(Opcode &opcode, Instruction &instruction);

// The C rounding mode that the opcode names, with `suffix` after it; or `otherwise`.
int take_rounding(Opcode &opcode, const std::string &suffix, int otherwise);
