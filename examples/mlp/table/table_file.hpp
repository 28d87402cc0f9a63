#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "layout.hpp"
#include "schema.hpp"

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
  std::optional<std::vector<std::string>> missing;
  bool task_is_given = false;  ///< Whether --task was given. It is not only a flag for tables.
  /// Set for a checkpoint of version 1. It describes no columns, so they must be chosen as they
  /// were then: most ids and renamed labels stay in, and times, months and long numbers get no new
  /// kind.
  bool resumes_version_1 = false;

  bool is_given() const {
    return !label.empty() || !ignore.empty() || !categorical.empty() || header || decimal ||
           dates || !encoding.empty() || missing;
  }
};

/// One row of data, with the line of the file on which it starts.
struct Row {
  std::int64_t line = 0;
  /// One trimmed cell for each column. Those that mean "missing" are empty.
  std::vector<std::string_view> cells;
  /// The cells as the file has them. There may be fewer or more than there are columns.
  std::span<const std::string_view> written;
};

/// The table in a CSV file. This class finds where the data starts, below any title and header, and
/// gives each column a name.
class TableFile {
 public:
  /// Reads the first rows to find the table's layout. A first row that holds one of
  /// `expected_names` is taken as a header. Throws if the file is empty or the header is in doubt.
  TableFile(std::string path, const TableOptions& options,
            const std::vector<std::string>& expected_names);
  /// Opens a file for a model that was trained on another. What was decided on the training file
  /// settles what this one leaves in doubt. `schema` must outlive the result.
  static TableFile like(const Schema& schema, std::string path, const TableOptions& options);

  const std::string& path() const { return path_; }
  /// The columns' names. A column that has none is named by its number, counted from 1.
  const std::vector<std::string>& names() const { return layout_.names; }
  bool has_header() const { return layout_.has_header; }
  /// Whether the first column holds R's row names.
  bool has_row_names() const { return layout_.has_row_names; }
  /// Whether the rows have empty cells after the last column.
  bool is_padded() const { return layout_.is_padded; }
  std::int64_t title_rows() const { return layout_.title_rows; }
  char delimiter() const { return *csv_options_.delimiter; }
  bool none_is_missing(std::size_t column) const { return none_is_missing_[column] != 0; }

  /// What was decided on the training file, or null if this is that file or nothing was saved.
  const Conventions* saved() const { return saved_; }
  /// What was decided on the training file for one of this file's columns, or null.
  const ColumnConventions* saved(std::size_t column) const { return saved_columns_[column]; }
  /// The position in this file of a column of the training file, if it is there.
  std::optional<std::size_t> position_of(const Schema& schema, std::size_t index) const;

  /// Finds a column by any spelling of its name. Throws if two columns match.
  std::optional<std::size_t> find(const std::string& name) const;
  /// Finds the column whose name is spelt exactly like this, if there is only one.
  std::optional<std::size_t> find_exact(const std::string& name) const;
  /// Reads the file from the start, and calls `visit` for each row of data. Throws if a row has
  /// too many cells or seems to be cut off, or if the last row holds totals.
  void for_each_row(const std::function<void(const Row&)>& visit) const;

  /// Throws an error that names the file, the line, the column and the cell, and then the
  /// `problem`.
  [[noreturn]] void refuse_cell(std::int64_t line, std::size_t column, std::string_view cell,
                                const std::string& problem) const;

 private:
  TableFile(std::string path, const TableOptions& options, const HeaderClues& clues,
            const Schema* schema);
  void adopt_saved_columns(const Schema& schema, bool has_missing_flag);
  [[noreturn]] void refuse_length(std::int64_t line, std::size_t cells) const;

  std::string path_;
  lockstep::data::CsvOptions csv_options_;
  const Conventions* saved_;
  MissingWords missing_;
  Layout layout_;
  std::multimap<std::string, std::size_t> columns_by_key_;
  std::vector<char> none_is_missing_;
  std::vector<const ColumnConventions*> saved_columns_;
};

}  // namespace mlp
