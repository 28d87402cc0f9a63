#include "encoding.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <unordered_map>

#include <lockstep/autograd/factories.hpp>

#include "text.hpp"

namespace mlp {
namespace {

using namespace lockstep;
using Kind = Column::Kind;

/// A value that is more standard deviations from the mean than this is refused. No training row can
/// lie that far out, so the value is probably in another unit, or is a code.
constexpr double kMaxDeviations = 1e6;
constexpr double kMissingValue = std::numeric_limits<double>::quiet_NaN();

/// Fills a tensor one block of rows at a time, so that the table is never in memory twice.
class RowWriter {
 public:
  RowWriter(std::int64_t rows, std::int64_t width)
      : all_(zeros({rows, width}, {.dtype = DType::Float64})), width_(width), room_(rows) {}

  bool is_full() const { return room_ == 0; }

  std::span<double> add_row() {
    constexpr std::size_t kBlockValues = 1 << 13;
    if (block_.size() >= kBlockValues) flush();
    --room_;
    block_.resize(block_.size() + width_);
    return std::span(block_).last(width_);
  }

  Tensor flush() {
    const std::int64_t rows = std::ssize(block_) / width_;
    if (rows > 0) all_.slice(0, written_, written_ + rows).copy_(tensor(block_, {rows, width_}));
    written_ += rows;
    block_.clear();
    return all_;
  }

 private:
  Tensor all_;
  std::int64_t width_;
  std::int64_t room_;
  std::int64_t written_ = 0;
  std::vector<double> block_;
};

/// Finds a cell's category among those of a column.
class CategoryIndex {
 public:
  explicit CategoryIndex(const std::vector<std::string>& categories) {
    for (std::size_t i = 0; i < categories.size(); ++i) {
      by_spelling_.emplace(categories[i], i);
      const auto [entry, is_new] = by_key_.emplace(category_key(categories[i]), i);
      if (!is_new) entry->second = std::nullopt;
    }
  }

  /// The exact spelling is tried first. A model from an earlier release may have two categories
  /// that share a key now, and only their exact spellings can tell those apart.
  std::optional<std::size_t> find(std::string_view cell) const {
    if (const auto exact = by_spelling_.find(cell); exact != by_spelling_.end())
      return exact->second;
    const auto similar = by_key_.find(category_key(cell));
    return similar != by_key_.end() ? similar->second : std::nullopt;
  }

 private:
  std::unordered_map<std::string_view, std::size_t> by_spelling_;
  /// A key that several categories share maps to nothing.
  std::unordered_map<std::string, std::optional<std::size_t>> by_key_;
};

/// Reads one of the schema's columns from a file, with that file's decimal mark and order of dates.
class ColumnReader {
 public:
  ColumnReader(const TableFile& file, const Survey& survey, const Column& column, std::size_t index,
               const TableOptions& options)
      : file_(file), column_(column), index_(index), categories_(column.categories) {
    if (column.kind == Kind::Number) decimal_ = find_decimal(file, survey, index, options.decimal);
    if (column.kind == Kind::Date) order_ = find_date_order(file, survey, index, options.dates);
    if (survey.kept) place_ = survey.kept->place_of(index);
    can_use_kept_ = survey.kept && (!survey.columns[index].keeps_numbers ||
                                    (column.kind == Kind::Number && decimal_ == Decimal::Point));
  }

  /// Whether the survey has kept this column, and has read its numbers as this reader would.
  bool can_use_kept() const { return can_use_kept_; }

  // In these two, `numbers` comes from `KeptRows`, or is empty for a row from the file.

  double read_input(const Row& row, std::span<const double> numbers) {
    return has_number(numbers) ? checked(numbers[place_], row.line) : read_input_cell(row);
  }

  double read_target(const Row& row, std::span<const double> numbers) const {
    if (column_.kind != Kind::Category) {
      const double value =
          has_number(numbers) ? checked(numbers[place_], row.line) : read_quantity(row);
      return (value - column_.mean) / column_.scale;
    }
    if (const auto found = categories_.find(row.cells[index_])) return static_cast<double>(*found);
    refuse_at(row, "is not among the classes of the training data: " + listed(column_.categories));
  }

  void add_note(std::vector<std::string>& notes) const {
    if (!unknown_) return;
    notes.push_back(concat(in_quotes(file_.path()), " column ", excerpt(column_.name), ": ",
                           counted(unknown_.count, "cell"), " read as missing, for a category ",
                           "that no training row has, first ", excerpt(unknown_.cell), " on line ",
                           unknown_.line));
  }

  bool takes_any_value = false;  ///< Whether `kMaxDeviations` does not apply.

 private:
  bool has_number(std::span<const double> numbers) const {
    return !numbers.empty() && !std::isnan(numbers[place_]);
  }

  bool is_in_range(double value) const {
    return takes_any_value || std::abs(value - column_.mean) / column_.scale <= kMaxDeviations;
  }

  double checked(double kept_number, std::int64_t line) const {
    if (!is_in_range(kept_number)) refuse_kept_number(line);
    return kept_number;
  }

  /// The error quotes the cell as it is written, so this looks for it in the file.
  [[noreturn]] void refuse_kept_number(std::int64_t line) const {
    file_.for_each_row([&](const Row& row) {
      if (row.line == line) read_quantity(row);
    });
    refuse(file_.path(), "changed while it was being read");
  }

  double read_input_cell(const Row& row) {
    const std::string_view cell = row.cells[index_];
    if (is_missing(cell)) return kMissingValue;
    if (column_.kind != Kind::Category) return read_quantity(row);
    if (const auto found = categories_.find(cell)) return static_cast<double>(*found);
    unknown_.add(row.line, cell);
    return kMissingValue;
  }

  double read_quantity(const Row& row) const {
    const std::string_view cell = row.cells[index_];
    const bool is_date = column_.kind == Kind::Date;
    const std::optional<double> value = column_.kind == Kind::Time ? read_time(cell)
                                        : is_date                  ? read_date(cell, order_)
                                                                   : read_number(cell, decimal_);
    if (!value && column_.kind == Kind::Time) refuse_at(row, "is not a time such as 14:30");
    if (!value && is_date) refuse_at(row, "is not a date such as 2024-12-31");
    if (!value) {
      refuse_at(row,
                concat("is not a number such as 1", decimal_ == Decimal::Point ? '.' : ',', 5));
    }
    if (!is_in_range(*value)) {
      refuse_at(row,
                concat("is over a million standard deviations from the training rows' mean of ",
                       column_.mean));
    }
    return *value;
  }

  [[noreturn]] void refuse_at(const Row& row, const std::string& problem) const {
    file_.refuse_cell(row.line, index_, row.cells[index_], problem);
  }

  const TableFile& file_;
  const Column& column_;
  std::size_t index_;
  std::size_t place_ = 0;  ///< The column's place among the kept numbers.
  bool can_use_kept_ = false;
  Decimal decimal_ = Decimal::Point;
  DateOrder order_ = DateOrder::DayFirst;
  CategoryIndex categories_;
  CellTally unknown_;
};

/// Returns the position in `file` of the schema's column `index`. Throws if it is not there.
std::size_t locate(const TableFile& file, const Schema& schema, std::size_t index) {
  if (schema.has_header && file.has_header()) {
    // As with categories, a model from an earlier release may have two names that share a key now.
    if (const auto column = file.find_exact(schema.columns[index].name)) return *column;
    if (const auto column = file.find(schema.columns[index].name)) return *column;
    refuse(file.path(), "has no column ", excerpt(schema.columns[index].name),
           ", which the training data has; it has ", listed(file.names(), 20));
  }
  const std::size_t all = schema.columns.size();
  if (file.names().size() == all) return index;
  // A file with one column fewer is taken to lack the label. But if its rows end in empty cells,
  // the absent column is the last one, so that is accepted only if the label comes last.
  const bool lacks_label =
      file.names().size() == all - 1 && (!file.is_padded() || schema.label == all - 1);
  if (lacks_label && index != schema.label) return index > schema.label ? index - 1 : index;
  refuse(file.path(), "has ", counted(std::ssize(file.names()), "column"),
         ", but the training data has ", all,
         "; unless both have a header, the columns must be the same and in the same order");
}

}  // namespace

EncodedTable encode_table(const TableFile& file, const Schema& schema, const Column* target,
                          const TableOptions& options, Split split, const Survey* survey) {
  std::vector<Role> roles(file.names().size(), Role::Skip);
  std::vector<std::pair<const Column*, std::size_t>> places;
  for (std::size_t i = 0; i < schema.columns.size(); ++i) {
    if (schema.columns[i].kind == Kind::Unused) continue;
    places.emplace_back(&schema.columns[i], locate(file, schema, i));
    Role& role = roles[places.back().second];
    if (role != Role::Guess)
      role = schema.columns[i].kind == Kind::Category ? Role::Keep : Role::Guess;
  }
  std::optional<std::size_t> label;
  if (target != nullptr) {
    label = locate(file, schema, schema.label);
    if (roles[*label] != Role::Guess)
      roles[*label] = target->kind == Kind::Number ? Role::Guess : Role::Keep;
  }
  std::optional<Survey> own_survey;
  if (survey == nullptr) survey = &own_survey.emplace(survey_table(file, roles, label, split));

  std::vector<ColumnReader> readers;
  readers.reserve(places.size());
  for (const auto& [column, index] : places) {
    // In the training file, a far-out input must not stop the run only when its row is held out.
    readers.emplace_back(file, *survey, *column, index, options).takes_any_value = !own_survey;
  }
  std::optional<ColumnReader> label_reader;
  if (label) label_reader.emplace(file, *survey, *target, *label, options);

  const std::int64_t kept = survey->rows - survey->test_rows;
  std::array inputs{RowWriter(kept, schema.width()), RowWriter(survey->test_rows, schema.width())};
  std::array targets{RowWriter(kept, 1), RowWriter(survey->test_rows, 1)};
  EncodedTable table;
  std::int64_t rows = 0;
  const auto add_row = [&](const Row& row, std::span<const double> numbers) {
    const int part = split.is_test(rows++) ? 1 : 0;
    if (inputs[part].is_full()) refuse(file.path(), "changed while it was being read");
    const std::span<double> values = inputs[part].add_row();
    for (std::size_t i = 0; i < readers.size(); ++i)
      values[i] = readers[i].read_input(row, numbers);
    if (label) targets[part].add_row()[0] = label_reader->read_target(row, numbers);
    if (!label) table.lines.push_back(row.line);
  };
  if (survey->kept && std::ranges::all_of(readers, &ColumnReader::can_use_kept) &&
      (!label || label_reader->can_use_kept())) {
    survey->kept->for_each_row(add_row);
  } else {
    file.for_each_row([&](const Row& row) {
      if (!label || !is_missing(row.cells[*label])) add_row(row, {});
    });
  }
  if (rows != survey->rows) refuse(file.path(), "changed while it was being read");

  const auto finish = [&](int part) -> EncodedRows {
    const Tensor values = targets[part].flush();
    const bool are_classes = label && target->kind == Kind::Category;
    return {inputs[part].flush(),
            are_classes ? values.flatten().to(DType::Int64) : values.to(DType::Float32)};
  };
  table.kept = finish(0);
  table.held_out = finish(1);
  const auto note = [&](const auto&... parts) {
    table.notes.push_back(concat(in_quotes(file.path()), parts...));
  };
  if (!file.has_header()) note(" has no header, so its columns go by their order");
  if (file.title_rows() > 0) note(": skipped a title of ", counted(file.title_rows(), "row"));
  if (survey->unlabelled) {
    note(": skipped ", counted(survey->unlabelled.count, "row"), " without a label, first on line ",
         survey->unlabelled.line,
         survey->unlabelled.cell.empty()
             ? ""
             : "; " + in_quotes(survey->unlabelled.cell) + " counts as missing");
  }
  for (const ColumnReader& reader : readers) reader.add_note(table.notes);
  return table;
}

}  // namespace mlp
