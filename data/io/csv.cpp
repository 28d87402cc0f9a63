// A streaming CSV parser. It holds one block of text and one row at a time.

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include <lockstep/core/message.hpp>
#include <lockstep/data/csv.hpp>
#include <lockstep/data/io/csv_dialect.hpp>
#include <lockstep/data/io/text_source.hpp>

namespace lockstep::data {
namespace {

using detail::is_line_end;

constexpr std::size_t kMaxCellBytes = 1 << 20;
constexpr std::size_t kMaxRowBytes = 64 << 20;
constexpr std::size_t kMaxCells = 1 << 20;
constexpr int kEnd = -1;

bool can_delimit(char letter) {
  return letter == '\t' || (letter >= ' ' && letter <= '~' && letter != '"');
}

}  // namespace

class CsvReader::Parser {
 public:
  Parser(const std::string& path, const CsvOptions& options)
      : file_("CsvReader", path),
        encoding_(options.encoding),
        source_(file_, encoding_),
        block_(source_.read()) {
    std::optional<char> known = take_sep_line();
    if (options.delimiter) known = options.delimiter;
    if (!known) detail::refuse_other_text_formats(file_, block_);
    delimiter = known ? *known : detail::detect_delimiter(block_);
    if (!can_delimit(delimiter)) {
      detail::fail("[CsvReader] {} cannot be a delimiter", detail::quote({&delimiter, 1}));
    }
    for (const char letter : {delimiter, '\n', '\r', '\0'}) {
      ends_plain_cell_[static_cast<unsigned char>(letter)] = true;
    }
    if (delimiter == ' ') ends_plain_cell_['\t'] = true;
  }

  bool next() {
    do {
      cells.clear();
      cell_ends_.clear();
      // The last row's line end is consumed only now, so that an error just after it is reported
      // with the row that holds it.
      if (row_line > 0) take_line_end();
      if (peek() == kEnd) return false;
      row_line = line_;
      if (!view_bare_row() && !view_row()) copy_row();
    } while (std::ranges::all_of(cells, &std::string_view::empty));
    return true;
  }

  char delimiter = ',';
  std::vector<std::string_view> cells;
  std::int64_t row_line = 0;

 private:
  /// Excel may write a first line such as `sep=;`. This skips it, and returns its delimiter.
  std::optional<char> take_sep_line() {
    const std::size_t length = std::min(block_.find_first_of("\r\n"), block_.size());
    std::string_view text(block_.data(), length);
    if (text.size() == 7 && text.front() == '"' && text.back() == '"') text = text.substr(1, 5);
    const bool is_sep_line = text.starts_with("sep=") || text.starts_with("SEP=");
    if (!is_sep_line || text.size() != 5 || !can_delimit(text.back())) return std::nullopt;
    position_ = length;
    return text.back();
  }

  /// Returns the next byte without consuming it, or `kEnd` at the end of the file.
  int peek() {
    if (position_ == block_.size()) {
      block_ = source_.read();
      position_ = 0;
      if (block_.empty() && source_.found_invalid_bytes())
        refuse_encoding("there are invalid bytes");
      if (block_.empty()) return kEnd;
    }
    return static_cast<unsigned char>(block_[position_]);
  }

  /// Consumes the next byte if it is `letter`.
  bool take(char letter) {
    if (peek() != letter) return false;
    ++position_;
    return true;
  }

  bool take_line_end() {
    const bool carriage_return = take('\r');
    if (!carriage_return && !take('\n')) return false;
    ++line_;
    if (carriage_return) take('\n');
    return true;
  }

  bool is_space(int letter) const {
    return (letter == ' ' || letter == '\t') && (letter != delimiter || delimiter == ' ');
  }

  void skip_spaces() {
    while (is_space(peek())) ++position_;
  }

  /// The fastest path, for a row that lies within the block and has no quotes or spaces. It finds
  /// the delimiters without a branch, since their places cannot be predicted.
  bool view_bare_row() {
    const char* const row = block_.c_str() + position_;
    const std::size_t length = std::strcspn(row, delimiter == '\t' ? "\r\n\" " : "\r\n\" \t");
    if (!is_line_end(row[length])) return false;
    if (bare_ends_.size() <= length) bare_ends_.resize(length + 1);
    std::uint32_t* const ends = bare_ends_.data();
    const char mark = delimiter;
    std::size_t last = 0;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < length; ++i) {
      ends[last] = i;
      last += static_cast<std::size_t>(row[i] == mark);
    }
    ends[last] = length;
    cells.resize(last + 1);
    std::size_t start = 0;
    for (std::size_t i = 0; i <= last; ++i) {
      cells[i] = {row + start, ends[i] - start};
      start = ends[i] + 1;
    }
    position_ += length;
    return true;
  }

  /// A fast path that points `cells` into the block. It consumes nothing and returns false if
  /// the row crosses the block's end, or needs more than the removal of its outer quotes. A block
  /// is too small to exceed a limit, and the zero byte after it ends every loop.
  bool view_row() {
    const char* at = block_.c_str() + position_;
    while (true) {
      while (is_space(*at)) ++at;
      const bool is_quoted = *at == '"';
      const char* const first = is_quoted ? ++at : at;
      if (is_quoted) {
        at += std::strcspn(at, "\"\r\n");
        if (*at != '"') return false;
        cells.emplace_back(first, at++ - first);
      } else {
        while (!ends_plain_cell_[static_cast<unsigned char>(*at)]) ++at;
        const char* last = at;
        while (last != first && is_space(last[-1])) --last;
        cells.emplace_back(first, last - first);
      }
      const char* const end = at;
      while (is_space(*at)) ++at;
      if (*at == delimiter) {
        ++at;
      } else if (is_line_end(*at)) {
        position_ = at - block_.c_str();
        return true;
      } else if (delimiter != ' ' || at == end) {
        return false;
      }
    }
  }

  /// Reads any row, and points `cells` into a copy of its text.
  void copy_row() {
    row_.clear();
    do {
      read_cell();
      if (row_.size() > kMaxRowBytes || cell_ends_.size() == kMaxCells) {
        refuse(row_line, "the row passes the limit of 64 MiB or 1048576 cells");
      }
      cell_ends_.push_back(row_.size());
    } while (take_delimiter());
    cells.clear();
    std::size_t start = 0;
    for (const std::size_t end : cell_ends_) {
      cells.emplace_back(row_.data() + start, end - start);
      start = end;
    }
  }

  bool take_delimiter() {
    if (delimiter != ' ') return take(delimiter);
    skip_spaces();
    return peek() != kEnd && !is_line_end(peek());
  }

  void read_cell() {
    const std::size_t start = row_.size();
    skip_spaces();
    if (take('"')) {
      read_quoted(start);
    } else {
      read_plain(start);
    }
    // A zero byte is valid UTF-8, but it is the sign of a binary file or of UTF-16.
    if (peek() == '\0') refuse_encoding("there is a zero byte");
  }

  void read_plain(std::size_t start) {
    while (peek() != kEnd && !ends_plain_cell_[peek()]) {
      const auto first = block_.begin() + static_cast<std::ptrdiff_t>(position_);
      const auto length =
          std::find_if(first, block_.end(),
                       [this](unsigned char letter) { return ends_plain_cell_[letter]; }) -
          first;
      row_.append(block_, position_, length);
      position_ += length;
      if (row_.size() - start > kMaxCellBytes) refuse(line_, "the cell passes the limit of 1 MiB");
    }
    while (row_.size() > start && is_space(row_.back())) row_.pop_back();
  }

  void read_quoted(std::size_t start) {
    const std::int64_t opened = line_;
    while (true) {
      if (peek() == '\0') return;
      if (peek() == kEnd) refuse(opened, "the quote that opens here is never closed");
      if (take('"')) {
        if (!take('"')) break;
        row_ += '"';
      } else {
        row_ += take_line_end() ? '\n' : block_[position_++];
      }
      if (row_.size() - start > kMaxCellBytes) {
        refuse(opened, "the quote that opens here is not closed within the limit of 1 MiB");
      }
    }
    if (delimiter == ' ' && is_space(peek())) return;
    skip_spaces();
    if (peek() != delimiter && peek() != kEnd && !is_line_end(peek())) {
      refuse(opened, "text follows the closing quote; a quote inside quotes is written twice");
    }
  }

  [[noreturn]] void refuse(std::int64_t line, std::string_view problem) const {
    file_.refuse(detail::message("line {}, column {}: {}", line, cell_ends_.size() + 1, problem));
  }

  [[noreturn]] void refuse_encoding(const char* symptom) const {
    refuse(line_,
           detail::message("{}, so this is not {} text; name the file's encoding with the encoding "
                           "option (--encoding in the trainer), for example windows-1252 or utf-16",
                           symptom, encoding_));
  }

  detail::os::InputFile file_;
  std::string encoding_;
  detail::TextSource source_;
  std::array<bool, 256> ends_plain_cell_{};
  std::string block_;
  std::size_t position_ = 0;  ///< The index of the next byte in `block_`.
  std::int64_t line_ = 1;
  std::string row_;  ///< The text of the row's cells, joined without separators.
  std::vector<std::size_t> cell_ends_;
  std::vector<std::uint32_t> bare_ends_;  ///< Room for `view_bare_row` to work in.
};

CsvReader::CsvReader(const std::filesystem::path& path, const CsvOptions& options)
    : parser_(std::make_unique<Parser>(path.string(), options)) {}
CsvReader::CsvReader(CsvReader&&) noexcept = default;
CsvReader& CsvReader::operator=(CsvReader&&) noexcept = default;
CsvReader::~CsvReader() = default;

bool CsvReader::next() { return parser_->next(); }
std::span<const std::string_view> CsvReader::cells() const { return parser_->cells; }
std::int64_t CsvReader::line() const { return parser_->row_line; }
char CsvReader::delimiter() const { return parser_->delimiter; }

}  // namespace lockstep::data
