#include "label_comparison.hpp"

#include "cells.hpp"

namespace mlp {

void LabelComparison::add(std::string_view cell, const LabelCell& label) {
  // A few blanks do not make a copy of the label harmless. A blank may also stand for one class.
  if (is_missing(cell)) {
    if (blank_labels_.size() < 2) blank_labels_.insert(label.key);
    ++blanks_;
    return;
  }
  ++filled_;
  if (label.value) {
    is_renaming_ = false;
    if (is_rescaling_) add_point(cell, *label.value);
  } else {
    is_rescaling_ = false;
  }
  if (!is_copy_ && !is_renaming_) return;
  const std::string key = category_key(cell);
  is_copy_ = is_copy_ && key == label.key;
  if (is_renaming_) add_class(key, label.key);
}

bool LabelComparison::renames(std::size_t classes) const {
  const bool blank_is_class =
      blank_labels_.size() == 1 && !labels_.contains(*blank_labels_.begin());
  if (blank_is_class) return is_renaming_ && labels_.size() + 1 == classes;
  return is_renaming_ && is_mostly_filled() && labels_.size() == classes;
}

bool LabelComparison::rescales() const {
  constexpr double kRounding = 1e-7;
  return is_rescaling_ && is_mostly_filled() && xx_ > 0 && yy_ > 0 && unexplained() < kRounding;
}

void LabelComparison::add_class(const std::string& key, const std::string& label) {
  const auto [entry, is_new] = label_by_value_.try_emplace(key, label);
  is_renaming_ = is_new ? labels_.insert(label).second : entry->second == label;
}

void LabelComparison::add_point(std::string_view cell, double label) {
  const std::optional<double> value = read_number_either_way(cell);
  if (!value) {
    is_rescaling_ = false;
    return;
  }
  const double step_x = *value - mean_x_;
  const double step_y = label - mean_y_;
  ++count_;
  mean_x_ += step_x / count_;
  mean_y_ += step_y / count_;
  xx_ += step_x * (*value - mean_x_);
  xy_ += step_x * (label - mean_y_);
  yy_ += step_y * (label - mean_y_);
  // The first rows of a sorted file span so little that rounding matters, so the limit is loose.
  constexpr double kEnoughRows = 100;
  if (count_ >= kEnoughRows && yy_ > 0) is_rescaling_ = xx_ > 0 && unexplained() < 0.5;
}

/// The share of the label's variance that a straight line leaves, which is 1 - R².
double LabelComparison::unexplained() const { return 1 - (xy_ / xx_) * (xy_ / yy_); }

}  // namespace mlp
