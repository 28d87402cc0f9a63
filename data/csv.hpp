#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace lockstep::data {

struct CsvOptions {
  /// By default that of Excel's `sep=` line, else the tab, semicolon, comma or bar that gives the
  /// first rows equal lengths.
  std::optional<char> delimiter = {};
};

/// Reads the cells of a CSV or TSV file, gzipped or not, one row at a time:
///
///     for (data::CsvReader csv("flowers.csv"); csv.next();) use(csv.cells());
///
/// The file may be UTF-8, UTF-16 or Windows-1252, with any line ends; the cells are UTF-8, without
/// their quotes and the spaces around them. Rows may differ in length. A cell may take 1 MiB, and a
/// row 64 MiB or 2^20 cells. A pipe is refused, since every rank must be able to read the file.
class CsvReader {
 public:
  explicit CsvReader(const std::filesystem::path& path, const CsvOptions& options = {});
  CsvReader(CsvReader&&) noexcept;
  CsvReader& operator=(CsvReader&&) noexcept;
  ~CsvReader();

  /// Moves to the next row that has any text. False at the end of the file.
  bool next();
  /// Valid until the next call of `next`.
  std::span<const std::string_view> cells() const;
  /// The line on which the row starts, counted from 1.
  std::int64_t line() const;
  char delimiter() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace lockstep::data
