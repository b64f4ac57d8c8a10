// From PTX text to kernels. Whatever is not known is refused.
#include <cstring>

#include "program.h"

namespace {

using Symbols = std::map<std::string, uint64_t>;

class Tokens {
 public:
  explicit Tokens(const std::string &text) {
    auto is_word = [](char c) { return isalnum(c) || strchr("_.%$:-", c); };
    for (size_t at = 0, end; at < text.size(); at = end) {
      end = at + 1;
      if (text.compare(at, 2, "//") == 0) {
        end = std::min(text.find('\n', at), text.size());
      } else if (!isspace(text[at])) {
        while (is_word(text[at]) && end < text.size() && is_word(text[end])) end++;
        words_.push_back(text.substr(at, end - at));
      }
    }
  }

  bool done() const { return at_ == words_.size(); }

  const std::string &peek() const {
    if (done()) fail(INVALID_PTX, "the PTX ends early");
    return words_[at_];
  }

  std::string next() {
    std::string word = peek();
    at_++;
    return word;
  }

  bool accept(const char *word) { return peek() == word && ++at_; }

  std::vector<std::string> until(const char *last) {
    std::vector<std::string> words;
    while (!accept(last)) words.push_back(next());
    return words;
  }

 private:
  std::vector<std::string> words_;
  size_t at_ = 0;
};

Type type_named(const std::string &name) {
  if (name == "pred") return {'p', 32};
  bool is_type = strchr("busf", name[0]) && name.size() > 1 &&
                 name.find_first_not_of("0123456789", 1) == std::string::npos;
  return is_type ? Type{name[0], std::stoi(name.substr(1))} : Type{};
}

Opcode opcode_of(const std::string &word) {
  Opcode opcode;
  std::istringstream parts(word);
  std::getline(parts, opcode.name, '.');
  for (std::string part; std::getline(parts, part, '.');) {
    if (Type type = type_named(part); type.kind) opcode.types.push_back(type);
    else opcode.modifiers.push_back(part);
  }
  return opcode;
}

uint64_t number_of(const std::string &word) {
  if (word.size() > 2 && word[0] == '0' && strchr("fFdD", word[1]))
    return std::stoull(word.substr(2), nullptr, 16);
  return std::stoull(word, nullptr, 0);  // a minus sign wraps around
}

// What follows a state space, as in `.align 4 .b8 name[24] = {1, 2};`.
struct Variable {
  std::string name;
  std::vector<uint8_t> bytes;

  explicit Variable(Tokens &tokens) {
    if (tokens.accept(".align")) tokens.next();
    size_t size = type_named(tokens.next().substr(1)).bytes(), count = 1;
    name = tokens.next();
    if (tokens.accept("[")) count = tokens.peek() == "]" ? 0 : number_of(tokens.next());
    for (const std::string &word : tokens.until(";")) {
      if (strchr("]={,}", word[0])) continue;
      uint64_t value = number_of(word);
      bytes.insert(bytes.end(), (uint8_t *)&value, (uint8_t *)&value + size);
    }
    bytes.resize(size * count);
  }
};

class KernelParser {
 public:
  KernelParser(Tokens &tokens, Symbols symbols) : tokens_(tokens), symbols_(std::move(symbols)) {}

  Kernel parse() {
    kernel_.name = tokens_.next();
    for (const std::string &word : tokens_.until(")"))
      if (word.find("_param_") != std::string::npos) symbols_[word] = 8 * kernel_.parameters++;
    if (tokens_.accept(".maxntid")) kernel_.max_threads = number_of(tokens_.next());
    tokens_.until("{");
    scopes_ = {{{"%tid.x", kernel_.thread_index = new_row(false)},
                {"%ctaid.x", kernel_.block_index = new_row(false)}}};
    while (!scopes_.empty()) statement();
    for (auto &[at, label] : branches_) kernel_.instructions[at].target = labels_.at(label);
    return std::move(kernel_);
  }

 private:
  void statement() {
    if (tokens_.accept("{")) scopes_.emplace_back();
    else if (tokens_.accept("}")) scopes_.pop_back();
    else if (tokens_.accept(".reg")) registers();
    else if (tokens_.accept(".local")) local();
    else if (tokens_.accept(".pragma")) tokens_.until(";");
    else if (tokens_.peek().back() == ':') labels_[tokens_.next()] = kernel_.instructions.size();
    else instruction();
  }

  void registers() {
    bool is_wide = type_named(tokens_.next().substr(1)).bits == 64;
    do {
      std::string name = tokens_.next();
      if (!tokens_.accept("<")) scopes_.back()[name] = new_row(is_wide);
      else families_[name] = is_wide, tokens_.until(">");
    } while (tokens_.next() == ",");
  }

  void local() {
    Variable variable(tokens_);
    symbols_[variable.name] = kernel_.local_bytes;
    kernel_.local_bytes += (variable.bytes.size() + 63) / 64 * 64;
  }

  void instruction() {
    Instruction in;
    if (tokens_.accept("@")) {
      in.is_guarded = true, in.is_negated = tokens_.accept("!");
      in.guard = operand(tokens_.next(), false);
    }
    Opcode opcode = opcode_of(in.text = tokens_.next());
    if (!opcode.types.empty()) in.type = opcode.types[0], in.source_type = opcode.types.back();
    if (opcode.name == "bra") {
      in.flow = Flow::BRANCH, opcode.take("uni");
      branches_[kernel_.instructions.size()] = tokens_.until(";").at(0) + ":";
    } else {
      operands(opcode, in);
      if (opcode.name == "ret") in.flow = Flow::RETURN;
      if (opcode.name == "bar" && opcode.take("sync")) in.flow = Flow::BARRIER;
      for (auto decode : {decode_arithmetic, decode_conversion, decode_access, decode_matrix})
        if (!in.handler) decode(opcode, in);
    }
    if (!opcode.modifiers.empty() || (in.flow == Flow::NEXT && !in.handler))
      fail(INVALID_PTX, "the stand-in does not know the instruction ", in.text);
    kernel_.instructions.push_back(std::move(in));
  }

  void operands(const Opcode &opcode, Instruction &in) {
    in.starts_with_vector = tokens_.peek() == "{";
    for (int addresses = 0; !tokens_.accept(";");) {
      std::string word = tokens_.next();
      if (word == "[") {
        in.operands.push_back(operand(tokens_.next(), true));
        in.offsets[addresses++] = tokens_.accept("+") ? number_of(tokens_.next()) : 0;
      } else if (!strchr(",{}]", word[0])) {
        in.operands.push_back(operand(word, is_wide_at(opcode, in)));
      }
    }
  }

  // The width of a literal that is the instruction's next operand.
  static bool is_wide_at(const Opcode &opcode, const Instruction &in) {
    size_t at = in.operands.size();
    if (in.text.find("mad.wide") == 0 && at == 3) return in.type.bits == 32;
    bool is_count = opcode.name == "shl" || opcode.name == "shr" || opcode.name == "bfe";
    if ((is_count && at >= 2) || (opcode.name == "bfi" && at >= 3)) return false;
    return in.source_type.bits == 64;
  }

  Operand operand(const std::string &word, bool is_wide) {
    if (word == "_") return new_row(true);
    if (isdigit(word[0]) || word[0] == '-') return literal(number_of(word), is_wide);
    if (auto symbol = symbols_.find(word); symbol != symbols_.end())
      return literal(symbol->second, is_wide);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); scope++)
      if (auto found = scope->find(word); found != scope->end()) return found->second;
    auto family = families_.find(word.substr(0, word.find_last_not_of("0123456789") + 1));
    if (family == families_.end()) fail(INVALID_PTX, "the stand-in does not know ", word);
    return scopes_[0][word] = new_row(family->second);
  }

  Operand literal(uint64_t value, bool is_wide) {
    auto [place, is_new] = literals_.try_emplace({value, is_wide});
    if (!is_new) return place->second;
    place->second = new_row(is_wide);
    for (int lane = 0, words = 1 + is_wide; lane < LANES; lane++)
      memcpy(&kernel_.file[place->second.row * LANES + lane * words], &value, 4 * words);
    return place->second;
  }

  Operand new_row(bool is_wide) {
    uint32_t row = kernel_.file.size() / LANES;
    kernel_.file.resize((row + 1 + is_wide) * LANES);
    return {row, is_wide};
  }

  Tokens &tokens_;
  Symbols symbols_;
  Kernel kernel_;
  std::vector<std::map<std::string, Operand>> scopes_;
  std::map<std::string, bool> families_;  // such as %rd<9>, and whether each is wide
  std::map<std::pair<uint64_t, bool>, Operand> literals_;
  std::map<std::string, int> labels_;
  std::map<int, std::string> branches_;
};

}  // namespace

Kernels parse_ptx(const std::string &text, Memory &memory, std::vector<uint64_t> &tables) {
  Tokens tokens(text);
  Symbols symbols;
  Kernels kernels;
  while (!tokens.done()) {
    std::string word = tokens.next();
    if (word == ".version" || word == ".target" || word == ".address_size") {
      tokens.next();
    } else if (word == ".extern" && tokens.accept(".shared")) {
      symbols[Variable(tokens).name] = 0;
    } else if (word == ".global") {
      Variable variable(tokens);
      Allocation &table = memory.allocate(-1, variable.bytes.size());
      table.bytes.assign(variable.bytes.begin(), variable.bytes.end());
      table.written.assign(table.bytes.size(), 1);
      tables.push_back(symbols[variable.name] = table.start);
    } else if (word == ".visible" && tokens.accept(".entry")) {
      auto kernel = std::make_shared<Kernel>(KernelParser(tokens, symbols).parse());
      kernels[kernel->name] = kernel;
    } else {
      fail(INVALID_PTX, "the stand-in does not know the directive ", word);
    }
  }
  return kernels;
}
