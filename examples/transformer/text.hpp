#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "model.hpp"

namespace transformer {

/// A text file as a data set. A sample's input is a window of characters, and its target is the
/// window that starts one character later.
class Text : public data::Dataset<2> {
 public:
  explicit Text(const std::string& path) {
    std::ostringstream content;
    if (!std::filesystem::is_regular_file(path) ||
        !(content << std::ifstream(path, std::ios::binary).rdbuf())) {
      throw std::runtime_error("cannot read any text from the file " + path);
    }
    const std::string bytes = std::move(content).str();
    std::map<std::string_view, std::int64_t> numbers;
    for_each_character(bytes, [&](std::string_view character) { numbers[character] = 0; });
    for (auto& [character, number] : numbers) {
      number = std::ssize(alphabet_);
      alphabet_.emplace_back(character);
    }
    std::vector<std::int64_t> encoded;
    for_each_character(bytes,
                       [&](std::string_view character) { encoded.push_back(numbers[character]); });
    if (std::ssize(encoded) <= kContext)
      throw std::runtime_error(path + " must have more than " + std::to_string(kContext) +
                               " characters");
    characters_ = tensor(encoded);
  }

  const std::vector<std::string>& alphabet() const { return alphabet_; }
  std::int64_t size() const override { return characters_.size(0) - kContext; }
  Sample get(std::int64_t start) const override {
    return {characters_.slice(0, start, start + kContext),
            characters_.slice(0, start + 1, start + kContext + 1)};
  }

 private:
  /// Calls `visit` with the bytes of each character. In UTF-8, a byte of the form 10xxxxxx
  /// continues the character before it.
  static void for_each_character(std::string_view bytes, const auto& visit) {
    while (!bytes.empty()) {
      std::size_t length = 1;
      while (length < std::min<std::size_t>(bytes.size(), 4) && (bytes[length] & 0xc0) == 0x80)
        ++length;
      visit(bytes.substr(0, length));
      bytes.remove_prefix(length);
    }
  }

  std::vector<std::string> alphabet_;
  Tensor characters_;
};

}  // namespace transformer
