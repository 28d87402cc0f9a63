#pragma once

/// \file
/// Reads CSV and TSV files one row at a time.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::data {

/// Tells a `CsvReader` how a file is written.
struct CsvOptions {
  /// The character between cells: a tab, or a printable ASCII character other than `"`. A space
  /// stands for any run of spaces and tabs. By default the reader takes it from Excel's `sep=`
  /// line. Without such a line, it chooses whichever of tab, semicolon, comma and bar gives most of
  /// the first rows the same number of cells, or spaces if only they do.
  std::optional<char> delimiter = {};
  /// The file's text encoding, by any name that `iconv --list` shows, such as "windows-1252" or
  /// "utf-16". The reader never guesses it.
  std::string encoding = "UTF-8";
};

/// Reads the cells of a CSV or TSV file, plain or gzipped, one row at a time:
///
///     for (data::CsvReader csv("flowers.csv"); csv.next();) use(csv.cells());
///
/// The cells are returned as UTF-8, without their quotes and the spaces around them. A leading
/// byte-order mark is dropped. Lines may end in LF, CRLF or CR, and rows may differ in length. A
/// cell may take up to 1 MiB, and a row up to 64 MiB or 2^20 cells.
class CsvReader {
 public:
  /// Opens the file, and stands before its first row. Throws an `Error` if the file cannot be
  /// opened, if it is a workbook or a Parquet, ARFF or libsvm file, or if an option is invalid. A
  /// pipe is refused too, because every rank must be able to read the whole file.
  explicit CsvReader(const std::filesystem::path& path, const CsvOptions& options = {});
  /// Takes over the other reader's file and position.
  CsvReader(CsvReader&&) noexcept;
  /// Closes this reader's file, and takes over the other reader's file and position.
  CsvReader& operator=(CsvReader&&) noexcept;
  /// Closes the file.
  ~CsvReader();

  /// Moves to the next row that has any text, and returns false at the end of the file. Throws an
  /// `Error` that names the line and the column if the row has bytes that are invalid in the
  /// encoding, has a misplaced quote, or exceeds a limit.
  bool next();
  /// Returns the current row's cells. They stay valid until the next call of `next`.
  std::span<const std::string_view> cells() const;
  /// Returns the line on which the current row starts, counted from 1.
  std::int64_t line() const;
  /// Returns the delimiter in use, whether it was given or detected.
  char delimiter() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace lockstep::data
