#include "metrics_file.hpp"

#include <cerrno>
#include <cmath>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "file_checks.hpp"
#include "text.hpp"

namespace common {
namespace {

using Json = nlohmann::ordered_json;

/// A value that the line lacks becomes NaN.
EpochRecord read_record(const Json& line, const std::vector<Metric>& metrics) {
  const auto number = [&](const std::string& key) {
    return line.contains(key) && line[key].is_number() ? line[key].get<double>() : std::nan("");
  };
  Evaluation test;
  test.loss = number("test_loss");
  for (const Metric& metric : metrics) test.scores.push_back(number(metric.key));
  return {number("epoch"), number("train_loss"), test, number("samples_per_second")};
}

}  // namespace

MetricsFile::MetricsFile(std::string path, Setting setting, std::int64_t epochs_done)
    : path_(std::move(path)), setting_(std::move(setting)) {
  std::error_code error;
  const bool resumes = epochs_done > 0 && std::filesystem::is_regular_file(path_, error);
  if (resumes) keep_lines_of(epochs_done);
  file_.open(path_, resumes ? std::ios::app : std::ios::trunc);
  const int cause = file_ ? 0 : errno;
  require_written(cause, "--metrics " + in_quotes(path_));
}

void MetricsFile::keep_lines_of(std::int64_t epochs_done) {
  std::ifstream earlier(path_);
  std::uintmax_t bytes = 0;
  for (std::string line; std::getline(earlier, line) && !earlier.eof(); bytes += line.size() + 1) {
    const EpochRecord record = read_record(Json::parse(line, nullptr, false), setting_.metrics);
    if (!(record.epochs >= 1 && record.epochs <= static_cast<double>(epochs_done))) break;
    kept_.push_back(record);
  }
  std::error_code ignored;
  std::filesystem::resize_file(path_, bytes, ignored);
}

void MetricsFile::write(std::int64_t epoch, const EpochRecord& record) {
  Json line{{"epoch", epoch}, {"train_loss", record.train_loss}, {"test_loss", record.test.loss}};
  for (std::size_t i = 0; i < setting_.metrics.size(); ++i)
    line[setting_.metrics[i].key] = record.test.scores.at(i);
  if (record.test.validation_loss) line["validation_loss"] = *record.test.validation_loss;
  line["test_samples"] = record.test.samples;
  line["samples_per_second"] = record.samples_per_second;
  line["ranks"] = setting_.ranks;
  line["device"] = setting_.device;
  if (!setting_.slow_link.empty()) line["link"] = setting_.slow_link;
  std::error_code has_no_size;
  const std::uintmax_t bytes = std::filesystem::file_size(path_, has_no_size);
  if (!file_.is_open() || file_ << line.dump() << '\n' << std::flush) return;
  const int cause = errno;
  // Close the stream first, because closing tries the write again.
  file_.close();
  if (!has_no_size) std::filesystem::resize_file(path_, bytes, has_no_size);
  require_written(cause, "--metrics " + in_quotes(path_));
}

}  // namespace common
