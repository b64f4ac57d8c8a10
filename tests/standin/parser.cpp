// From PTX text to kernels. Whatever is not known is refused. A call is replaced by the function's body.
#include <deque>
#include <optional>
#include <utility>

#include "memory.h"
#include "shared_memory.h"
#include "tokens.h"

namespace {

struct Symbol {
  Space space;
  uint64_t address;
};

// What a module declares outside its kernels.
struct Globals {
  std::map<std::string, Symbol> tables;
  std::map<std::string, Variable> shared;   // of size 0 if it is the dynamic memory
  std::map<std::string, size_t> functions;  // where each one's list of results starts
};

// What a pair of braces declares.
struct Scope {
  std::map<std::string, Operand> registers;
  std::map<std::string, Type> families;  // such as %rd<9>, whose members get a row on first use
  std::map<std::string, Symbol> symbols;
  std::map<std::string, int> labels;
  std::vector<std::pair<int, std::string>> branches;  // whose labels are yet to be found
};

const std::string END_OF_FUNCTION = "(return)";

Opcode opcode_of(const std::string &word) {
  Opcode opcode;
  for (size_t at = 0, end; at < word.size(); at = end + 1) {
    std::string part = word.substr(at, (end = std::min(word.find('.', at), word.size())) - at);
    if (!at) opcode.name = part;
    else if (Type type = type_named(part); type.kind) opcode.types.push_back(type);
    else opcode.modifiers.push_back(part);
  }
  return opcode;
}

// A list in parentheses, if there is one.
std::vector<Variable> parameter_list(Tokens &tokens) {
  std::vector<Variable> parameters;
  if (!tokens.accept("(")) return parameters;
  for (; !tokens.accept(")"); tokens.accept(",")) parameters.emplace_back(tokens);
  return parameters;
}

class KernelParser {
 public:
  KernelParser(Tokens &tokens, const Globals &globals) : tokens_(tokens), globals_(globals) {}

  Kernel parse() {
    kernel_.name = tokens_.next();
    kernel_.file.resize(2 * Kernel::SCRATCH * LANES);
    scopes_.emplace_back().symbols = globals_.tables;
    unsigned used = 0;
    for (const Variable &parameter : parameter_list(tokens_)) {
      kernel_.parameters.push_back({parameter.place(used), parameter.size});
      scopes_[0].symbols[parameter.name] = {Space::PARAMETER, kernel_.parameters.back().offset};
    }
    while (tokens_.peek() != "{") attribute();
    body();
    kernel_.instructions.emplace_back().flow = Flow::RETURN;
    unsigned &before = kernel_.static_shared_bytes;
    before = (before + dynamic_alignment_ - 1) / dynamic_alignment_ * dynamic_alignment_;
    for (auto [operand, offset] : dynamic_addresses_) fill(operand, SharedMemory::FIRST + before + offset);
    return std::move(kernel_);
  }

 private:
  void attribute() {
    std::string name = tokens_.next();
    Dim3 size;
    for (unsigned *extent = &size.x; is_number(tokens_.peek()); tokens_.accept(","))
      *extent++ = number_of(tokens_.next());
    if (name == ".maxntid" || name == ".reqntid") kernel_.max_threads = size.count();
    if (name == ".reqnctapercluster") kernel_.cluster = size;
    if (name == ".maxnreg") kernel_.max_registers = size.x;
    if (name == ".minnctapersm") kernel_.min_blocks = size.x;
  }

  void body() {
    size_t depth = scopes_.size();
    do statement();
    while (scopes_.size() > depth);
  }

  void statement() {
    if (tokens_.accept(";")) return;
    if (tokens_.accept("{")) scopes_.emplace_back();
    else if (tokens_.accept("}")) close_scope();
    else if (tokens_.peek().starts_with(".reg")) registers();
    else if (tokens_.accept(".local") || tokens_.accept(".param")) declare_local(Variable(tokens_));
    else if (tokens_.accept(".shared")) declare_shared(Variable(tokens_), scopes_.back());
    else if (tokens_.accept(".pragma")) tokens_.until(";");
    else if (tokens_.peek(1) == ":") scopes_.back().labels[tokens_.until(":")[0]] = kernel_.instructions.size();
    else instruction();
  }

  void close_scope() {
    Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (auto &[at, label] : scope.branches) {
      if (scope.labels.contains(label)) kernel_.instructions[at].target = scope.labels[label];
      else if (scopes_.size() > 1) scopes_.back().branches.emplace_back(at, label);
      else fail(INVALID_PTX, "there is no label ", label);
    }
  }

  void registers() {
    std::string word = tokens_.next();
    if (word == ".reg") word = tokens_.next();
    Type type = type_named(word.substr(word.rfind('.') + 1));
    do {
      std::string name = tokens_.next();
      if (!tokens_.accept("<")) scopes_.back().registers[name] = new_register(type);
      else scopes_.back().families[name] = type, tokens_.until(">");
    } while (tokens_.next() == ",");
  }

  // The arguments of calls live in local memory too.
  void declare_local(const Variable &variable) {
    scopes_.back().symbols[variable.name] = {Space::LOCAL, variable.place(kernel_.local_bytes)};
  }

  void declare_shared(const Variable &variable, Scope &scope) {
    scope.symbols[variable.name] = {Space::SHARED, SharedMemory::FIRST + variable.place(kernel_.static_shared_bytes)};
  }

  void instruction() {
    Instruction in;
    if ((in.is_guarded = tokens_.accept("@"))) in.guard = operand(false);
    Opcode opcode = opcode_of(in.text = tokens_.next());
    if (!opcode.types.empty()) in.type = opcode.types[0], in.source_type = opcode.types.back();
    if (opcode.name == "call" && !in.is_guarded) return call();
    if (opcode.name == "bra" || (opcode.name == "ret" && calls_)) {
      std::vector<std::string> words = tokens_.until(";");
      scopes_.back().branches.emplace_back(kernel_.instructions.size(), words.empty() ? END_OF_FUNCTION : words[0]);
      in.flow = Flow::BRANCH;
    } else if (opcode.name == "ret" || opcode.name == "exit") {
      in.flow = Flow::RETURN;
    } else {
      operands(opcode, in);
      decode_instruction(opcode, in);
    }
    kernel_.instructions.push_back(std::move(in));
  }

  void call() {
    std::vector<Symbol> arguments;  // with the results first
    std::string name;
    for (const std::string &word : tokens_.until(";")) {
      if (const Symbol *symbol = find_symbol(word)) arguments.push_back(*symbol);
      else if (!strchr("(,)", word[0])) name = word;
    }
    if (!globals_.functions.contains(name) || ++calls_ > 16) fail(INVALID_PTX, "the stand-in cannot call ", name);
    size_t after = std::exchange(tokens_.position, globals_.functions.at(name)), bound = 0;
    Scope &scope = scopes_.emplace_back();
    for (const Variable &result : parameter_list(tokens_)) scope.symbols[result.name] = arguments.at(bound++);
    tokens_.next();
    for (const Variable &parameter : parameter_list(tokens_)) scope.symbols[parameter.name] = arguments.at(bound++);
    while (tokens_.peek() != "{") tokens_.next();
    body();
    scope.labels[END_OF_FUNCTION] = kernel_.instructions.size();
    close_scope();
    tokens_.position = after, calls_--;
  }

  void operands(Opcode &opcode, Instruction &in) {
    for (int depth = 0, addresses = 0; !tokens_.accept(";");) {
      if (in.widths.empty()) in.widths.push_back(0);
      if (tokens_.accept(",")) {
        if (!depth) in.widths.push_back(0);
      } else if (tokens_.accept("[")) {
        const Symbol *symbol = find_symbol(tokens_.peek());
        if (symbol && symbol->space == Space::LOCAL && opcode.take_any({"param", "param::func"}))
          opcode.modifiers.push_back("local");
        in.operands.push_back(operand(true)), in.widths.back()++, depth++;
        if (addresses == std::ssize(in.offsets)) fail(INVALID_PTX, in.text, " has too many addresses");
        in.offsets[addresses++] = offset();
      } else if (strchr("{}]|", tokens_.peek()[0])) {
        char mark = tokens_.next()[0];
        depth += mark == '{' ? 1 : mark == '|' ? 0 : -1;
      } else {
        in.operands.push_back(operand(is_wide_at(opcode, in), true)), in.widths.back()++;
      }
    }
  }

  int64_t offset() { return tokens_.accept("+") ? number_of(tokens_.next()) : 0; }

  // The width of a literal that is the instruction's next operand.
  static bool is_wide_at(const Opcode &opcode, const Instruction &in) {
    size_t at = in.operands.size();
    if (in.text.starts_with("mad.wide") && at == 3) return in.type.bits == 32;
    bool is_count = opcode.name == "shl" || opcode.name == "shr" || opcode.name == "bfe";
    if ((is_count && at >= 2) || ((opcode.name == "bfi" || opcode.name == "selp") && at >= 3)) return false;
    return in.source_type.bits == 64;
  }

  Operand operand(bool is_wide, bool takes_offset = false) {
    bool is_negated = tokens_.accept("!");
    const std::string &word = tokens_.next();
    if (word == "_") return new_row(true);
    if (is_number(word)) {
      int64_t value = number_of(word);
      return literal(value, is_wide || value > UINT32_MAX || value < INT32_MIN);
    }
    if (std::optional<Operand> found = find_register(word)) return found->is_negated = is_negated, *found;
    int64_t added = takes_offset ? offset() : 0;
    if (const Symbol *symbol = find_symbol(word)) return literal(symbol->address + added, is_wide);
    if (!globals_.shared.contains(word)) fail(INVALID_PTX, "the stand-in does not know ", word);
    const Variable &variable = globals_.shared.at(word);
    if (variable.size) return declare_shared(variable, scopes_[0]), literal(find_symbol(word)->address + added, is_wide);
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    return dynamic_addresses_.emplace_back(new_row(is_wide), added).first;
  }

  std::optional<Operand> find_register(const std::string &name) {
    std::string stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); scope++) {
      if (auto found = scope->registers.find(name); found != scope->registers.end()) return found->second;
      if (auto family = scope->families.find(stem); family != scope->families.end() && stem != name)
        return scope->registers[name] = new_register(family->second);
    }
    Special special = special_named(name);
    if (!special) return std::nullopt;
    return scopes_[0].registers[name] = kernel_.specials.emplace_back(new_row(false), special).first;
  }

  const Symbol *find_symbol(const std::string &name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); scope++)
      if (auto found = scope->symbols.find(name); found != scope->symbols.end()) return &found->second;
    return nullptr;
  }

  Operand literal(uint64_t value, bool is_wide) {
    auto [place, is_new] = literals_.try_emplace({value, is_wide});
    if (is_new) fill(place->second = new_row(is_wide), value);
    return place->second;
  }

  void fill(Operand operand, uint64_t value) {
    for (int lane = 0, words = 1 + operand.is_wide; lane < LANES; lane++)
      memcpy(&kernel_.file[operand.row * LANES + lane * words], &value, 4 * words);
  }

  Operand new_register(Type type) {
    if (!type.kind || type.bytes() > 8) fail(INVALID_PTX, "the stand-in does not know the type of a register");
    Operand operand = new_row(type.bits == 64);
    operand.is_predicate = type.kind == 'p';
    return operand;
  }

  Operand new_row(bool is_wide) {
    uint32_t row = kernel_.file.size() / LANES;
    kernel_.file.resize((row + 1 + is_wide) * LANES);
    return {row, is_wide};
  }

  Tokens &tokens_;
  const Globals &globals_;
  Kernel kernel_;
  std::deque<Scope> scopes_;
  std::map<std::pair<uint64_t, bool>, Operand> literals_;
  int calls_ = 0;  // that are being replaced

  // Dynamic shared memory follows the static, so its address is known only at the end.
  std::vector<std::pair<Operand, int64_t>> dynamic_addresses_;
  unsigned dynamic_alignment_ = 1;
};

}  // namespace

Kernels parse_ptx(const std::string &text, Memory &memory, std::vector<uint64_t> &tables) {
  Tokens tokens(text);
  Globals globals;
  std::vector<size_t> entries;
  auto skip_definition = [&] {
    while (tokens.peek() != "{" && tokens.peek() != ";") tokens.next();
    return tokens.peek() == "{" && (tokens.skip_braces(), true);
  };
  while (!tokens.done()) {
    std::string word = tokens.next();
    if (word == ".version" || word == ".target" || word == ".address_size" || word == ",") {
      tokens.next();
    } else if (word == ".shared") {
      Variable variable(tokens);
      globals.shared.emplace(variable.name, variable);
    } else if (word == ".global" || word == ".const") {
      Variable variable(tokens);
      Allocation &table = memory.allocate(-1, variable.size);
      variable.initial.resize(variable.size);
      table.bytes.assign(variable.initial.begin(), variable.initial.end());
      table.written.assign(variable.size, 1);
      tables.push_back(table.start), globals.tables[variable.name] = {Space::GLOBAL, table.start};
    } else if (word == ".func") {
      size_t start = tokens.position;
      parameter_list(tokens);
      if (std::string name = tokens.next(); skip_definition()) globals.functions[name] = start;
    } else if (word == ".entry" || word == ".section") {
      size_t start = tokens.position;
      if (skip_definition() && word == ".entry") entries.push_back(start);
    } else if (word != ".visible" && word != ".extern" && word != ".weak" && word != ";") {
      fail(INVALID_PTX, "the stand-in does not know the directive ", word);
    }
  }
  Kernels kernels;
  for (size_t start : entries) {
    tokens.position = start;
    auto kernel = std::make_shared<Kernel>(KernelParser(tokens, globals).parse());
    kernels[kernel->name] = kernel;
  }
  return kernels;
}
