#include "likeness.hpp"

#include <unordered_set>

#include "survey.hpp"
#include "text.hpp"

namespace mlp {
namespace {

/// Fewer cells than this could all be empty, or unknown, by chance.
constexpr std::int64_t kTellingCells = 5;
/// The same, for a column whose categories were often new in training too.
constexpr std::int64_t kTellingCellsIfOftenNew = 50;

struct InputCheck {
  std::size_t position = 0;
  std::unordered_set<std::string> keys = {};  ///< Empty unless the column holds categories.
  std::int64_t filled = 0;
  CellTally unknown = {};
};

}  // namespace

void require_like_training(const TableFile& file, const Schema& schema) {
  if (!schema.conventions) return;
  std::vector<InputCheck> checks;
  for (std::size_t i = 0; i < schema.columns.size(); ++i) {
    if (schema.columns[i].kind == Column::Kind::Unused) continue;
    const std::optional<std::size_t> position = file.position_of(schema, i);
    if (!position) return;  // The encoder reports an absent column.
    InputCheck& check = checks.emplace_back(InputCheck{.position = *position});
    for (const std::string& name : schema.columns[i].categories)
      check.keys.insert(category_key(name));
  }
  std::int64_t rows = 0;
  file.for_each_row([&](const Row& row) {
    ++rows;
    for (InputCheck& check : checks) {
      const std::string_view cell = row.cells[check.position];
      if (is_missing(cell)) continue;
      ++check.filled;
      if (!check.keys.empty() && !check.keys.contains(category_key(cell)))
        check.unknown.add(row.line, cell);
    }
  });

  for (const InputCheck& check : checks) {
    const ColumnConventions& saved = *file.saved(check.position);
    const auto refuse_column = [&](const auto&... problem) {
      refuse(file.path(), "column ", excerpt(file.names()[check.position]), problem...,
             "; correct the column, or train a model without it, by --ignore");
    };
    if (check.filled == 0 && rows >= kTellingCells && !saved.is_often_missing) {
      refuse_column(" is empty, but the training data had values there");
    }
    const std::int64_t unknown = check.unknown.count;
    if (saved.is_often_new ? unknown >= kTellingCellsIfOftenNew && unknown == check.filled
                           : unknown >= kTellingCells && 2 * unknown > check.filled) {
      refuse_column(" has a category that no training row has in ", unknown, " of ", check.filled,
                    " cells, first ", excerpt(check.unknown.cell), " on line ", check.unknown.line);
    }
  }
}

}  // namespace mlp
