#pragma once

#include <string>
#include <vector>

#include "file_checks.hpp"
#include "metrics.hpp"

namespace common {

/// The file of --metrics, which gets one line of JSON for each epoch. If the file holds the lines
/// of another run, the new lines go to a partial file beside it until `finish`.
class MetricsFile {
 public:
  /// The values that are the same in every line of a run.
  struct Setting {
    std::vector<Metric> metrics;
    int ranks;
    std::string device;
    std::string slow_link;  ///< Describes the simulated slow link. It is empty if there is none.
  };

  /// The name of the partial file that belongs to `path`.
  static std::string partial_path(const std::string& path) { return path + ".partial"; }

  /// Opens the file, and throws if that fails. A resumed run keeps the lines of the first
  /// `epochs_done` epochs, which its checkpoint has completed. The first `write` removes any later
  /// ones, so a run that writes nothing loses nothing.
  MetricsFile(std::string path, Setting setting, std::int64_t epochs_done);

  /// The records that were kept from an earlier run.
  const std::vector<EpochRecord>& kept() const { return kept_; }
  /// Appends and flushes the line of `epoch`, counted from 1. Throws if it cannot be written, and
  /// then leaves no part of that line in the file.
  void write(std::int64_t epoch, const EpochRecord& record);
  /// Replaces another run's lines with those of this run. Throws if that fails.
  void finish();

 private:
  void keep_lines_of(std::int64_t epochs_done);
  void start_writing();
  void append_line(const std::string& line);
  std::string current_path() const { return is_partial_ ? partial_path(path_) : path_; }

  std::string path_;
  Setting setting_;
  std::vector<EpochRecord> kept_;
  File file_;
  bool is_stream_ = false;  ///< A pipe, a device or a descriptor is only ever appended to.
  bool is_partial_ = false;
  bool has_started_ = false;
  std::uintmax_t bytes_ = 0;  ///< The length of this run's lines.
};

}  // namespace common
