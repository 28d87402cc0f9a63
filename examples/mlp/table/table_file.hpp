#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/csv.hpp>

#include "cells.hpp"

namespace mlp {

/// The values of the flags for tables. An empty field means that its flag was not given.
struct TableOptions {
  std::string label;
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  std::optional<bool> header;
  std::optional<Decimal> decimal;
  std::optional<DateOrder> dates;
  std::string encoding;

  bool is_given() const {
    return !label.empty() || !ignore.empty() || !categorical.empty() || header || decimal ||
           dates || !encoding.empty();
  }
};

/// One row of data, with the line of the file on which it starts.
struct Row {
  std::int64_t line = 0;
  std::vector<std::string_view> cells;
};

/// The table in a CSV file. This class finds where the data starts, below any title and header, and
/// gives each column a name.
class TableFile {
 public:
  /// Reads the first rows to find the table's layout. A first row that holds one of
  /// `expected_names` is taken as a header. Throws if the file is empty or the header is in doubt.
  TableFile(std::string path, const TableOptions& options,
            const std::vector<std::string>& expected_names);

  const std::string& path() const { return path_; }
  /// The columns' names. A column that has none is named by its number, counted from 1.
  const std::vector<std::string>& names() const { return names_; }
  bool has_header() const { return has_header_; }
  /// Whether the rows have empty cells after the last column.
  bool is_padded() const { return is_padded_; }
  std::int64_t title_rows() const { return title_rows_; }
  char delimiter() const { return delimiter_; }

  /// Finds a column by any spelling of its name. Throws if two columns match.
  std::optional<std::size_t> find(const std::string& name) const;
  /// Finds the column whose name is spelt exactly like this, if there is only one.
  std::optional<std::size_t> find_exact(const std::string& name) const;
  /// Reads the file from the start, and calls `visit` for each row of data. Throws if a row does
  /// not have one cell for each column, or if the last row holds totals.
  void for_each_row(const std::function<void(const Row&)>& visit) const;

  /// Throws an error that names the file, the line, the column and the cell, and then the
  /// `problem`.
  [[noreturn]] void refuse_cell(std::int64_t line, std::size_t column, std::string_view cell,
                                const std::string& problem) const;

 private:
  std::string path_;
  lockstep::data::CsvOptions csv_options_;
  std::vector<std::string> names_;
  std::multimap<std::string, std::size_t> columns_by_key_;
  bool has_header_ = false;
  bool is_padded_ = false;
  std::int64_t title_rows_ = 0;
  char delimiter_ = ',';
};

}  // namespace mlp
