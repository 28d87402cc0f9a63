#include "metrics_file.hpp"

#include <cerrno>
#include <cmath>
#include <filesystem>
#include <fstream>

#include <nlohmann/json.hpp>

#include "text.hpp"

namespace common {
namespace {

namespace fs = std::filesystem;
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

/// Whether the file's lines end where a run's would if its checkpoint had `epochs_done` epochs. An
/// epoch's line is written before its checkpoint, and the run may resume from the one before that.
bool ends_near(const std::string& path, std::int64_t epochs_done) {
  std::ifstream file(path);
  double last = 0;
  for (std::string line; std::getline(file, line) && !file.eof();)
    last = read_record(Json::parse(line, nullptr, false), {}).epochs;
  const double ahead = last - static_cast<double>(epochs_done);
  return ahead >= 0 && ahead <= 2;
}

}  // namespace

MetricsFile::MetricsFile(std::string path, Setting setting, std::int64_t epochs_done)
    : path_(std::move(path)), setting_(std::move(setting)), file_(open_to_append(path_)) {
  const int cause = file_ ? 0 : errno;
  require_written(cause, "--metrics " + in_quotes(path_));
  is_stream_ = descriptor_of(path_) || !fs::is_regular_file(path_);
  if (is_stream_ || epochs_done == 0) return;
  is_partial_ = ends_near(partial_path(path_), epochs_done);
  keep_lines_of(epochs_done);
}

void MetricsFile::keep_lines_of(std::int64_t epochs_done) {
  std::ifstream earlier(current_path());
  for (std::string line; std::getline(earlier, line) && !earlier.eof(); bytes_ += line.size() + 1) {
    const EpochRecord record = read_record(Json::parse(line, nullptr, false), setting_.metrics);
    if (!(record.epochs >= 1 && record.epochs <= static_cast<double>(epochs_done))) break;
    kept_.push_back(record);
  }
}

void MetricsFile::start_writing() {
  has_started_ = true;
  if (is_stream_) return;
  std::error_code ignored;
  if (is_partial_ || (kept_.empty() && !fs::is_empty(path_, ignored))) {
    // In a folder that is not writable, the lines can only go to the file itself.
    if (File partial = open_to_append(partial_path(path_))) {
      fs::permissions(partial_path(path_), fs::status(path_, ignored).permissions(), ignored);
      file_ = std::move(partial);
      is_partial_ = true;
    }
  } else {
    fs::remove(partial_path(path_), ignored);  // A later resume must not take it for this run's.
  }
  fs::resize_file(current_path(), bytes_, ignored);
}

void MetricsFile::append_line(const std::string& line) {
  if (!has_started_) start_writing();
  if (!file_) return;
  const int cause = append(file_, line);
  if (cause == 0) {
    bytes_ += line.size();
    return;
  }
  file_.reset();
  std::error_code ignored;
  if (!is_stream_) fs::resize_file(current_path(), bytes_, ignored);
  require_written(cause, "--metrics " + in_quotes(current_path()));
}

// The lines are copied and not renamed, so that links to the file, and programs that follow it, go
// on working. The partial file is removed only after that.
void MetricsFile::finish() {
  if (!is_partial_) return;
  const std::string lines = concat(std::ifstream(current_path()).rdbuf());
  if (lines.size() < bytes_) refuse(current_path(), "was removed or cut short during the run");
  fs::resize_file(path_, 0);
  file_ = open_to_append(path_);
  const int cause = append(file_, lines);
  require_written(cause, "--metrics " + in_quotes(path_));
  fs::remove(current_path());
  is_partial_ = false;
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
  append_line(line.dump() + '\n');
}

}  // namespace common
