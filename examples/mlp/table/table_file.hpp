#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cells.hpp"

namespace mlp {

/// What the flags say about tables.
struct TableOptions {
  std::string label;  ///< Empty for the last column.
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  std::optional<bool> header;
  std::optional<Decimal> decimal;
  std::optional<DateOrder> dates;

  bool is_given() const {
    return !label.empty() || !ignore.empty() || !categorical.empty() || header || decimal || dates;
  }
};

struct Row {
  std::int64_t line = 0;
  std::vector<std::string_view> cells;
};

/// The rectangle of data in a CSV file: below any title and header, with a name for each column.
class TableFile {
 public:
  /// Finding one of `expected_names` in the first row shows that it is a header.
  TableFile(std::string path, std::optional<bool> header,
            const std::vector<std::string>& expected_names);

  const std::string& path() const { return path_; }
  /// A column without a name goes by its number, from 1.
  const std::vector<std::string>& names() const { return names_; }
  bool has_header() const { return has_header_; }
  /// Whether the rows have empty cells after the last column.
  bool is_padded() const { return is_padded_; }
  std::int64_t title_rows() const { return title_rows_; }
  char delimiter() const { return delimiter_; }

  /// Refuses a name that two columns have.
  std::optional<std::size_t> find(const std::string& name) const;
  /// Reads the file again. Each row has one cell for each name.
  void for_each_row(const std::function<void(const Row&)>& visit) const;

  [[noreturn]] void refuse_cell(std::int64_t line, std::size_t column, std::string_view cell,
                                const std::string& problem) const;

 private:
  std::string path_;
  std::vector<std::string> names_;
  std::multimap<std::string, std::size_t> columns_by_key_;
  bool has_header_ = false;
  bool is_padded_ = false;
  std::int64_t title_rows_ = 0;
  char delimiter_ = ',';
};

}  // namespace mlp
