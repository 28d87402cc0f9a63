#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace mlp {

/// A row's label, in the forms that every column compares with.
struct LabelCell {
  std::string key;              ///< Its `category_key`.
  std::optional<double> value;  ///< Its value, in a regression.
};

/// Finds out from the training rows whether a column is the label under another name. Each test
/// ends at the first row that fails it, so an ordinary column costs almost nothing.
class LabelComparison {
 public:
  /// Whether any test is still open, so that `add` needs more rows.
  bool is_open() const { return is_copy_ || is_renaming_ || is_rescaling_; }
  void add(std::string_view cell, const LabelCell& label);

  /// Whether every cell that is not blank equals its label.
  bool is_copy() const { return is_copy_ && is_mostly_filled(); }
  /// Whether the column has exactly one value for each of the `classes`, and no two share one.
  bool renames(std::size_t classes) const;
  /// Whether the column is a regression's label in another unit, to within rounding.
  bool rescales() const;

 private:
  void add_class(const std::string& key, const std::string& label);
  void add_point(std::string_view cell, double label);
  double unexplained() const;
  bool is_mostly_filled() const { return filled_ > blanks_; }

  bool is_copy_ = true;
  bool is_renaming_ = true;
  bool is_rescaling_ = true;
  std::unordered_map<std::string, std::string> label_by_value_;
  std::unordered_set<std::string> labels_;
  std::unordered_set<std::string> blank_labels_;  ///< Up to two labels of rows with a blank cell.
  std::int64_t blanks_ = 0, filled_ = 0;

  // The running means and sums of products of a linear regression, by Welford's method.
  double count_ = 0;
  double mean_x_ = 0, mean_y_ = 0;
  double xx_ = 0, xy_ = 0, yy_ = 0;
};

}  // namespace mlp
