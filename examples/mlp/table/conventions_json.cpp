#include "conventions_json.hpp"

#include <stdexcept>

#include <nlohmann/json.hpp>

namespace mlp {
namespace {

using ConventionNames = std::array<const char*, 2>;
constexpr ConventionNames kDecimalNames{"point", "comma"};
constexpr ConventionNames kDateOrderNames{"day-first", "month-first"};

template <class Convention>
std::optional<Convention> read_convention(const nlohmann::json& column, const char* key,
                                          const ConventionNames& names) {
  if (!column.contains(key)) return std::nullopt;
  const auto name = column.at(key).get<std::string>();
  if (name != names[0] && name != names[1]) throw std::invalid_argument("a convention is unknown");
  return static_cast<Convention>(name == names[1]);
}

}  // namespace

void write_conventions(const Schema& schema, nlohmann::json& table) {
  if (!schema.conventions) return;
  const Conventions& conventions = *schema.conventions;
  nlohmann::json& stored = table["conventions"];
  stored["delimiter"] = std::string(1, conventions.delimiter);
  stored["omitted_cells"] = conventions.omitted_cells;
  if (conventions.missing) stored["missing"] = *conventions.missing;
  for (const ColumnConventions& column : conventions.columns) {
    nlohmann::json& entry = stored["columns"].emplace_back(nlohmann::json::object());
    if (column.decimal) entry["decimal"] = kDecimalNames[static_cast<int>(*column.decimal)];
    if (column.dates) entry["dates"] = kDateOrderNames[static_cast<int>(*column.dates)];
    if (column.none_is_missing) entry["none_is_missing"] = true;
    if (column.is_often_missing) entry["often_missing"] = true;
    if (column.is_often_new) entry["often_new"] = true;
  }
}

void read_conventions(const nlohmann::json& table, Schema& schema) {
  if (!table.contains("conventions")) return;
  const nlohmann::json& stored = table.at("conventions");
  const auto delimiter = stored.at("delimiter").get<std::string>();
  if (delimiter.size() != 1 || stored.at("columns").size() != schema.columns.size()) {
    throw std::invalid_argument("the conventions do not fit the table");
  }
  Conventions conventions{.delimiter = delimiter.front()};
  stored.at("omitted_cells").get_to(conventions.omitted_cells);
  if (stored.contains("missing")) stored.at("missing").get_to(conventions.missing.emplace());
  for (const nlohmann::json& entry : stored.at("columns")) {
    conventions.columns.push_back(
        {.decimal = read_convention<Decimal>(entry, "decimal", kDecimalNames),
         .dates = read_convention<DateOrder>(entry, "dates", kDateOrderNames),
         .none_is_missing = entry.value("none_is_missing", false),
         .is_often_missing = entry.value("often_missing", false),
         .is_often_new = entry.value("often_new", false)});
  }
  schema.conventions = std::move(conventions);
}

}  // namespace mlp
