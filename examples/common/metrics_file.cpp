#include "metrics_file.hpp"

#include <cmath>
#include <filesystem>

#include <nlohmann/json.hpp>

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
  if (epochs_done == 0 || !std::filesystem::is_regular_file(path_, error)) {
    file_.open(path_);
    return;
  }
  std::ifstream earlier(path_);
  std::uintmax_t bytes = 0;
  for (std::string line; std::getline(earlier, line) && !earlier.eof(); bytes += line.size() + 1) {
    const EpochRecord record = read_record(Json::parse(line, nullptr, false), setting_.metrics);
    if (!(record.epochs >= 1 && record.epochs <= static_cast<double>(epochs_done))) break;
    kept_.push_back(record);
  }
  std::filesystem::resize_file(path_, bytes, error);
  file_.open(path_, std::ios::app);
}

void MetricsFile::write(std::int64_t epoch, const EpochRecord& record) {
  Json line{{"epoch", epoch}, {"train_loss", record.train_loss}, {"test_loss", record.test.loss}};
  for (std::size_t i = 0; i < setting_.metrics.size(); ++i)
    line[setting_.metrics[i].key] = record.test.scores.at(i);
  line["test_samples"] = record.test.samples;
  line["samples_per_second"] = record.samples_per_second;
  line["ranks"] = setting_.ranks;
  line["device"] = setting_.device;
  if (!setting_.slow_link.empty()) line["link"] = setting_.slow_link;
  if (!(file_ << line.dump() << '\n' << std::flush)) {
    throw std::runtime_error("--metrics: cannot write " + in_quotes(path_) + ": " +
                             std::generic_category().message(errno));
  }
}

}  // namespace common
