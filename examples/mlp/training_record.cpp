#include "training_record.hpp"

#include <stdexcept>

#include <nlohmann/json.hpp>

namespace mlp {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

void require_sound_record(bool holds) {
  if (!holds) throw std::invalid_argument("the record of its training rows is damaged");
}

std::string to_hex(const std::vector<std::uint8_t>& bytes) {
  std::string text;
  text.reserve(2 * bytes.size());
  for (const std::uint8_t byte : bytes) {
    text += kHexDigits[byte / 16];
    text += kHexDigits[byte % 16];
  }
  return text;
}

std::vector<std::uint8_t> from_hex(const std::string& text) {
  require_sound_record(!text.empty() && text.size() % 2 == 0 &&
                       text.find_first_not_of(kHexDigits) == std::string::npos);
  std::vector<std::uint8_t> bytes(text.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = 16 * kHexDigits.find(text[2 * i]) + kHexDigits.find(text[2 * i + 1]);
  return bytes;
}

}  // namespace

void write_record(const TrainingRecord& record, nlohmann::json& description) {
  nlohmann::json& stored = description["training"] = nlohmann::json::object();
  if (record.split) stored["split"] = record.split == SplitKind::Last ? "last" : "random";
  if (record.test_rows > 0) stored["test_rows"] = record.test_rows;
  for (const auto& filter : record.rows.filters) stored["filters"].push_back(to_hex(filter));
  if (!record.rows.exceptions.empty()) stored["exceptions"] = record.rows.exceptions;
  if (record.baseline) stored["baseline"] = *record.baseline;
  if (record.magnitudes) stored["magnitudes"] = *record.magnitudes;
}

TrainingRecord read_record(const nlohmann::json& description, const Column& target) {
  TrainingRecord record;
  if (!description.contains("training")) return record;
  const nlohmann::json& stored = description.at("training");
  if (stored.contains("split")) {
    const auto name = stored.at("split").get<std::string>();
    require_sound_record(name == "last" || name == "random");
    record.split = name == "last" ? SplitKind::Last : SplitKind::Random;
  }
  record.test_rows = stored.value("test_rows", std::int64_t{0});
  for (const std::string& filter : stored.value("filters", std::vector<std::string>{}))
    record.rows.filters.push_back(from_hex(filter));
  if (stored.contains("exceptions")) stored.at("exceptions").get_to(record.rows.exceptions);
  if (stored.contains("baseline")) {
    const auto baseline = stored.at("baseline").get<double>();
    const auto classes = static_cast<double>(target.categories.size());
    require_sound_record(classes == 0 || (baseline >= 0 && baseline < classes));
    record.baseline = baseline;
  }
  if (stored.contains("magnitudes")) stored.at("magnitudes").get_to(record.magnitudes.emplace());
  return record;
}

}  // namespace mlp
