#include <algorithm>
#include <map>
#include <sstream>
#include <string>

#include <strings.h>

#include <lockstep/data/io/csv_dialect.hpp>

namespace lockstep::detail {
namespace {

constexpr int kRowsToJudge = 200;

/// The earlier delimiter wins a tie, so in "1,5;2,5" the commas are taken for decimal commas.
constexpr std::string_view kDelimiters = "\t;,|";

struct Agreement {
  int rows = 0;  ///< The rows that have any text.
  /// The size of the largest group of rows that have the delimiter equally often, and at all.
  int agreeing = 0;
};

/// Splits the first rows of `text` at `delimiter`, and compares their numbers of cells.
Agreement split_first_rows(std::string_view text, char delimiter) {
  Agreement found;
  std::map<int, int> rows_by_count;
  int delimiters = 0;
  bool has_text = false;
  bool after_space = false;
  bool quoted = false;
  bool quote_may_open = true;
  for (; found.rows < kRowsToJudge && !text.empty(); text.remove_prefix(1)) {
    const char letter = text.front();
    if (!quoted && (letter == ' ' || (letter == '\t' && delimiter == ' '))) {
      after_space = true;
      quote_may_open = quote_may_open || delimiter == ' ';
    } else if (quoted || !is_line_end(letter)) {
      const bool splits = delimiter == ' ' ? after_space && has_text : letter == delimiter;
      delimiters += splits && !quoted ? 1 : 0;
      const bool is_quote = letter == '"' && (quoted || quote_may_open);
      quoted = quoted != is_quote;
      quote_may_open = is_quote || kDelimiters.find(letter) != std::string_view::npos;
      has_text = true;
      after_space = false;
    }
    if ((!quoted && is_line_end(letter)) || text.size() == 1) {
      if (delimiters > 0) found.agreeing = std::max(found.agreeing, ++rows_by_count[delimiters]);
      found.rows += has_text ? 1 : 0;
      delimiters = 0;
      has_text = false;
      quote_may_open = true;
    }
  }
  return found;
}

/// Removes the first line from `text`, and returns it.
std::string take_first_line(std::string_view& text) {
  std::string line(text.substr(0, text.find_first_of("\r\n")));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

/// An ARFF file starts with `@relation`, after any comments.
bool is_arff(std::string_view text) {
  while (!text.empty()) {
    std::string word;
    std::istringstream(take_first_line(text)) >> word;
    if (!word.empty() && word.front() != '%') return strcasecmp(word.c_str(), "@relation") == 0;
  }
  return false;
}

/// Each line of a libsvm file has a label, and then only pairs such as `3:0.25`.
bool is_libsvm(std::string_view text) {
  constexpr int kLinesToJudge = 5;
  bool has_pair = false;
  for (int lines = 0; lines < kLinesToJudge && !text.empty();) {
    const std::string line = take_first_line(text);
    std::istringstream words(line.substr(0, line.find('#')));
    std::string word;
    if (!(words >> word)) continue;
    if (word.find_first_not_of("+-.,0123456789e") != std::string::npos) return false;
    while (words >> word) {
      const std::size_t colon = word.starts_with("qid:") ? 3 : word.find_first_not_of("0123456789");
      if (colon == std::string::npos || word[colon] != ':' ||
          word.find_first_not_of("+-.0123456789eE", colon + 1) != std::string::npos) {
        return false;
      }
      // A pair with two digits after the colon could also be a time of day.
      has_pair = has_pair || word.size() != colon + 3 || word[colon + 1] == '-';
    }
    ++lines;
  }
  return has_pair;
}

}  // namespace

char detect_delimiter(std::string_view text) {
  const auto agreeing = [text](char mark) { return split_first_rows(text, mark).agreeing; };
  const char best = std::ranges::max(kDelimiters, {}, agreeing);
  const int best_rows = agreeing(best);
  // Spaces also occur inside cells, so they need more evidence than the other delimiters.
  const Agreement spaces = split_first_rows(text, ' ');
  if (spaces.agreeing > 2 * best_rows && 2 * spaces.agreeing > spaces.rows) return ' ';
  return best_rows > 0 ? best : ',';
}

void refuse_other_text_formats(const os::InputFile& file, std::string_view text) {
  if (is_arff(text)) {
    file.refuse(
        "is an ARFF file, not CSV; convert it with Weka, or read it with scipy.io.arff.loadarff "
        "and write it with pandas' to_csv");
  }
  if (is_libsvm(text)) {
    file.refuse(
        "is a libsvm file, not CSV; read it with sklearn.datasets.load_svmlight_file, and write it "
        "with numpy.savez(out, x=x.toarray(), y=y)");
  }
}

}  // namespace lockstep::detail
