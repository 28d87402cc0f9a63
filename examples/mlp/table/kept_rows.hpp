#pragma once

// Keeps the rows that a survey has read, so that the encoder need not read the file again.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "table_file.hpp"

namespace mlp {

/// Holds some columns of a table. Each cell is kept as a number or as text.
class KeptRows {
 public:
  /// Stands in place of the number of a cell that is kept as text. No cell reads as NaN.
  static constexpr double kText = std::numeric_limits<double>::quiet_NaN();

  /// `columns` are the positions in the file of the columns to keep, in rising order.
  explicit KeptRows(std::vector<std::size_t> columns) : columns_(std::move(columns)) {}

  /// The place of a kept column among a row's numbers.
  std::size_t place_of(std::size_t column) const {
    return std::ranges::lower_bound(columns_, column) - columns_.begin();
  }

  /// Adds a row, with a number or `kText` for each kept column. Returns false once so much is text
  /// that reading the file again is better than spending the memory.
  bool add(const Row& row, std::span<const double> numbers) {
    if (blocks_.empty() || blocks_.back().values.size() + stride() > kBlockValues)
      blocks_.emplace_back().values.reserve(std::max(kBlockValues, stride()));
    Block& block = blocks_.back();
    block.values.push_back(static_cast<double>(row.line));
    block.values.insert(block.values.end(), numbers.begin(), numbers.end());
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (!std::isnan(numbers[i])) continue;
      block.text.append(row.cells[columns_[i]]).push_back('\0');
      text_bytes_ += row.cells[columns_[i]].size() + 1;
    }
    cells_ += numbers.size();
    return text_bytes_ <= kFreeTextBytes + kTextBytesPerCell * cells_;
  }

  /// Calls `visit(row, numbers)` for each row. Of the row's cells, only those whose number is
  /// `kText` are valid.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    Row row;
    row.cells.resize(columns_.empty() ? 0 : columns_.back() + 1);
    for (const Block& block : blocks_) {
      const char* text = block.text.c_str();
      for (std::size_t start = 0; start < block.values.size(); start += stride()) {
        const double* const values = block.values.data() + start;
        row.line = static_cast<std::int64_t>(values[0]);
        const std::span<const double> numbers(values + 1, columns_.size());
        for (std::size_t i = 0; i < numbers.size(); ++i) {
          if (!std::isnan(numbers[i])) continue;
          row.cells[columns_[i]] = text;
          text += row.cells[columns_[i]].size() + 1;
        }
        visit(row, numbers);
      }
    }
  }

 private:
  /// The rows are in blocks, because one vector would copy them each time that it grew.
  static constexpr std::size_t kBlockValues = 1 << 17;
  static constexpr std::size_t kFreeTextBytes = 1 << 20;
  static constexpr std::size_t kTextBytesPerCell = 4;

  struct Block {
    std::vector<double> values;  ///< Each row's line, and then its numbers.
    std::string text;  ///< The other cells. Each ends in a zero byte, which no cell contains.
  };

  std::size_t stride() const { return 1 + columns_.size(); }

  std::vector<std::size_t> columns_;
  std::vector<Block> blocks_;
  std::size_t cells_ = 0;
  std::size_t text_bytes_ = 0;
};

}  // namespace mlp
