// The words of PTX, and the declarations that they make.
#pragma once

#include <cstring>

#include "error.h"
#include "program.h"

class Tokens {
 public:
  explicit Tokens(const std::string &text) {
    auto is_word = [](char c) { return isalnum(c) || strchr("_.%$-", c); };
    for (size_t at = 0, end; at < text.size(); at = end) {
      end = at + 1;
      auto skip_to = [&](const char *last) { end = std::min(text.find(last, end), text.size()); };
      if (text.compare(at, 2, "/*") == 0) {
        skip_to("*/"), end += 2;
      } else if (text.compare(at, 2, "//") == 0) {
        skip_to("\n");
      } else if (!isspace(text[at])) {
        while (is_word(text[at]) && end < text.size() && (is_word(text[end]) || text.compare(end, 2, "::") == 0))
          end += text[end] == ':' ? 2 : 1;
        std::string word = text.substr(at, end - at);
        if (word == ".loc" || word == ".file") skip_to("\n");  // these end with their line
        else words_.push_back(std::move(word));
      }
    }
  }

  bool done() const { return position == words_.size(); }

  const std::string &peek(size_t ahead = 0) const {
    if (position + ahead >= words_.size()) fail(INVALID_PTX, "the PTX ends early");
    return words_[position + ahead];
  }

  const std::string &next() {
    const std::string &word = peek();
    position++;
    return word;
  }

  bool accept(const char *word) { return peek() == word && ++position; }

  std::vector<std::string> until(const char *last) {
    std::vector<std::string> words;
    while (!accept(last)) words.push_back(next());
    return words;
  }

  // From an opening brace to the end of its partner.
  void skip_braces() {
    for (int depth = 0; depth += (peek() == "{") - (peek() == "}"), next(), depth;) continue;
  }

  size_t position = 0;

 private:
  std::vector<std::string> words_;
};

// Its kind is 0 if the name is not that of a type.
inline Type type_named(const std::string &name) {
  static const std::map<std::string, Type> OTHERS = {
      {"pred", {'p', 32}},     {"bf16", {'B', 16}},      {"tf32", {'t', 32}},
      {"f16x2", {'f', 16, 2}}, {"bf16x2", {'B', 16, 2}},
  };
  if (auto found = OTHERS.find(name); found != OTHERS.end()) return found->second;
  bool is_type = name.size() > 1 && strchr("busf", name[0]) &&
                 name.find_first_not_of("0123456789", 1) == std::string::npos;
  return is_type ? Type{name[0], std::stoi(name.substr(1))} : Type{};
}

inline bool is_number(const std::string &word) { return isdigit(word[word[0] == '-']); }

inline uint64_t number_of(const std::string &word) {
  if (!is_number(word)) fail(INVALID_PTX, "the stand-in does not know the number ", word);
  if (word.size() > 2 && word[0] == '0' && strchr("fFdD", word[1])) return std::stoull(word.substr(2), nullptr, 16);
  return std::stoull(word, nullptr, 0);  // a minus sign wraps around
}

// What follows a state space, as in `.align 4 .b8 name[24] = {1, 2}`.
struct Variable {
  std::string name;
  unsigned alignment = 1, size = 0;
  std::vector<uint8_t> initial;

  explicit Variable(Tokens &tokens) {
    for (bool is_pointee = false; (name = tokens.next())[0] == '.';) {
      is_pointee |= name.starts_with(".ptr");
      unsigned asked = name.ends_with(".align") ? number_of(tokens.next()) : 1;
      size += type_named(name.substr(1)).bytes();
      alignment = std::max({alignment, size, is_pointee ? 1 : asked});
    }
    unsigned element = size;
    while (tokens.accept("[")) {
      auto count = tokens.until("]");
      size *= count.empty() ? 0 : number_of(count[0]);
    }
    if (!tokens.accept("=")) return;
    while (tokens.peek() != ";") {
      if (const std::string &word = tokens.next(); !strchr("{,}", word[0])) {
        uint64_t value = number_of(word);
        initial.insert(initial.end(), (uint8_t *)&value, (uint8_t *)&value + element);
      }
    }
  }

  // Gives its offset in a space of which `used` bytes are taken, and adds it to them.
  unsigned place(unsigned &used) const {
    unsigned offset = (used + alignment - 1) / alignment * alignment;
    used = offset + size;
    return offset;
  }
};
