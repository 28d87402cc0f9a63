#include "row_facts.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace mlp {
namespace {

using namespace lockstep;

/// So few different rows leave too few groups to hold a fifth of them out.
constexpr std::int64_t kFewDifferentRows = 20;
/// A column with more different numbers than this is a measurement, which need not repeat.
constexpr std::int64_t kFewNumbers = 12;
/// Fewer different dates than this could be in order by chance.
constexpr std::int64_t kMinOrderedDates = 10;

/// The place of one column's value in a stored row.
struct StoredColumn {
  std::int64_t start;
  const Column* column;  ///< It is null for arrays.
};

std::vector<StoredColumn> stored_columns(const ModelSpec& spec, std::int64_t row_width) {
  std::vector<StoredColumn> places;
  if (!spec.table) {
    for (std::int64_t i = 0; i < row_width; ++i) places.push_back({i, nullptr});
    return places;
  }
  for (const Column& column : spec.table->columns) {
    if (column.kind != Column::Kind::Unused) places.push_back({std::ssize(places), &column});
  }
  return places;
}

/// The bits of `value`, which are the same for both zeros, and for every NaN.
std::uint64_t bits_of(double value) {
  return std::isnan(value) ? UINT64_MAX : std::bit_cast<std::uint64_t>(value + 0.0);
}

/// Calls `values_of` on both parts of the rows, and merges the results in the order of the file.
template <class ValuesOf>
auto in_file_order(const DividedRows& rows, const ValuesOf& values_of) {
  auto kept = values_of(rows.kept);
  if (rows.size() == rows.kept.size(0)) return kept;
  const auto held_out = values_of(rows.held_out);
  decltype(kept) all(rows.size());
  for (std::size_t row = 0, held = 0; row < all.size(); ++row)
    all[row] = rows.split.is_test(row) ? held_out.at(held++) : kept.at(row - held);
  return all;
}

/// Whether different samples are bound to look the same. `different` counts the different rows.
bool must_repeat(const DividedRows& rows, const std::vector<StoredColumn>& columns,
                 std::int64_t different) {
  if (2 * different > rows.size()) return false;
  std::int64_t combinations = 1;
  for (const StoredColumn& place : columns) {
    const std::int64_t values = count_different(in_file_order(rows, [&](const Tensor& part) {
      return row_keys(part.slice(1, place.start, place.start + 1));
    }));
    const bool is_category =
        place.column != nullptr && place.column->kind == Column::Kind::Category;
    if (!is_category && values > kFewNumbers) return false;
    combinations = std::min(combinations * values, rows.size());
  }
  return different <= kFewDifferentRows || 2 * combinations <= rows.size();
}

/// Returns a date column's values, or nothing if all are missing. A missing date takes the date of
/// the row above, or else the first date.
std::vector<double> dates_of(const DividedRows& rows, const StoredColumn& place) {
  std::vector<double> dates = in_file_order(rows, [&](const Tensor& part) {
    return part.slice(1, place.start, place.start + 1).to_vector<double>();
  });
  const auto first = std::ranges::find_if(dates, [](double date) { return !std::isnan(date); });
  if (first == dates.end()) return {};
  for (double previous = *first; double& date : dates)
    previous = date = std::isnan(date) ? previous : date;
  return dates;
}

/// Whether nine in ten changes of date go one way. That allows for a few misplaced rows, and for a
/// file that has the dates of one shop after those of another.
bool are_in_order(const std::vector<double>& dates) {
  std::int64_t rises = 0, falls = 0;
  for (std::size_t row = 1; row < dates.size(); ++row) {
    rises += dates[row] > dates[row - 1] ? 1 : 0;
    falls += dates[row] < dates[row - 1] ? 1 : 0;
  }
  return rises + falls + 1 >= kMinOrderedDates && 10 * std::min(rises, falls) <= rises + falls;
}

}  // namespace

std::vector<std::uint64_t> row_keys(const Tensor& inputs) {
  const std::int64_t width = inputs.size(1);
  const std::int64_t step = std::max<std::int64_t>(4, (1 << 12) / width);
  std::vector<std::uint64_t> keys(inputs.size(0));
  for (std::int64_t start = 0; start < inputs.size(0); start += step) {
    const std::vector<double> block = inputs.slice(0, start, start + step).to_vector<double>();
    const std::int64_t rows = std::ssize(block) / width;
    // Each hash of a row waits for the one before, so several rows advance side by side.
    for (std::int64_t i = 0; i < width; ++i) {
      for (std::int64_t row = 0; row < rows; ++row)
        keys[start + row] = Split::hash(keys[start + row] ^ bits_of(block[row * width + i]));
    }
  }
  return keys;
}

std::int64_t count_different(const std::vector<std::uint64_t>& keys) {
  const std::vector<std::int64_t> first = first_of_each_group(keys);
  std::int64_t different = 0;
  for (std::int64_t row = 0; row < std::ssize(first); ++row) different += first[row] == row ? 1 : 0;
  return different;
}

RowFacts RowPatterns::facts(SplitKind kind) const {
  RowFacts result{keys};
  if (must_repeat) std::iota(result.keys.begin(), result.keys.end(), std::uint64_t{0});
  if (kind == SplitKind::Last) {
    result.times = dates;
    result.times.resize(keys.size());
    if (dates.empty()) std::iota(result.times.begin(), result.times.end(), 0.0);
  }
  return result;
}

RowPatterns find_patterns(const DividedRows& rows, const ModelSpec& spec) {
  const std::vector<StoredColumn> columns = stored_columns(spec, rows.kept.size(1));
  RowPatterns found;
  found.keys = in_file_order(rows, row_keys);
  const std::int64_t different = count_different(found.keys);
  found.has_repeats = different < rows.size();
  found.must_repeat = must_repeat(rows, columns, different);
  for (const StoredColumn& place : columns) {
    if (place.column == nullptr || place.column->kind != Column::Kind::Date) continue;
    std::vector<double> dates = dates_of(rows, place);
    found.is_in_date_order = are_in_order(dates);
    if (dates.empty() || (found.date_column && !found.is_in_date_order)) continue;
    found.dates = std::move(dates);
    found.date_column = place.column->name;
    if (found.is_in_date_order) break;
  }
  return found;
}

}  // namespace mlp
