// A PTX kernel, decoded so that one instruction runs on all the lanes of a warp at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

constexpr int LANES = 32;
using Mask = uint32_t;
constexpr Mask ALL_LANES = ~Mask();

// A register or a literal. Each has a row of 32 words in a warp's file, or two if it is wide.
struct Operand {
  uint32_t row = 0;
  bool is_wide = false;
  bool is_predicate = false, is_negated = false;  // as in !p
};

struct Type {
  char kind = 0;  // b, u, s, f; B for bfloat16, t for TF32, p for a predicate
  int bits = 0;
  int count = 1;  // 2 for f16x2 and bf16x2
  int bytes() const { return bits / 8 * count; }
  bool is_float() const { return kind == 'f' || kind == 'B' || kind == 't'; }
};

enum class Space { GENERIC, PARAMETER, GLOBAL, SHARED, LOCAL };

// WHOLE_WARP holds lanes back until all that have not exited are there.
enum class Flow { NEXT, BRANCH, RETURN, WHOLE_WARP };

class Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, Mask);

struct Instruction {
  Handler handler = nullptr, inner = nullptr;
  Flow flow = Flow::NEXT;
  bool is_guarded = false;
  Operand guard;
  std::vector<Operand> operands;  // with vectors spread out, and addresses as their registers
  int64_t offsets[4] = {};        // of the addresses
  int target = 0;                 // of a branch; or which update an atomic makes
  Type type, source_type;         // the first and the last that the opcode names
  Space space = Space::GENERIC;
  int mode = 0;             // for the handler's own use
  std::vector<int> widths;  // operands between commas: `{a, b}, [m, {x, y}], p|q` has 2, 3 and 2
  std::string text;         // the opcode
  mutable bool has_run = false;
};

// An opcode such as mul.wide.s32, cut at its dots.
struct Opcode {
  std::string name;
  std::vector<std::string> modifiers;
  std::vector<Type> types;

  // Each modifier must be taken by whoever decodes the instruction, or it is refused.
  bool take(const std::string &modifier);
  bool take_any(std::initializer_list<const char *> choices);

  // The C rounding mode that it names, with `suffix` after it; or `otherwise`.
  int take_rounding(const std::string &suffix, int otherwise);
  Space take_space();
  void take_cache_hints();
};

// A file offers its instructions by `const Decoder DECODER(decode);`. The function sets the handler
// if the opcode is one of its own. If it does not, or leaves a modifier, its changes are dropped.
struct Decoder {
  explicit Decoder(void (*decode)(Opcode &, Instruction &));
};

void decode_instruction(const Opcode &opcode, Instruction &instruction);

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
  uint64_t count() const { return uint64_t(x) * y * z; }
  Dim3 position(uint64_t index) const {
    return {unsigned(index % x), unsigned(index / x % y), unsigned(index / x / y)};
  }
};

// The value of a register such as %tid.x.
using Special = uint32_t (*)(const Warp &, int lane);
Special special_named(const std::string &name);

struct Kernel {
  struct Parameter {
    unsigned offset, size;
  };

  // The file starts with wide registers that a handler may use while it runs.
  static constexpr uint32_t SCRATCH = 4;
  static Operand scratch(uint32_t number) { return {2 * number, true}; }

  std::string name;
  std::vector<Instruction> instructions;
  std::vector<uint32_t> file;  // a warp's registers as it starts, with the literals in place
  std::vector<std::pair<Operand, Special>> specials;
  std::vector<Parameter> parameters;
  Dim3 cluster;  // if the kernel itself names one
  unsigned max_threads = 1024, local_bytes = 0, static_shared_bytes = 0;
  unsigned max_registers = 0, min_blocks = 0;  // as .maxnreg and .minnctapersm give them, or 0
};

using Kernels = std::map<std::string, std::shared_ptr<Kernel>>;

class Memory;

// The addresses of the tables that the text defines are added to `tables`.
Kernels parse_ptx(const std::string &text, Memory &memory, std::vector<uint64_t> &tables);
