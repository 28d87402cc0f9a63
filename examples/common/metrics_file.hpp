#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "metrics.hpp"

namespace common {

/// The file of --metrics, which gets one line of JSON for each epoch.
class MetricsFile {
 public:
  /// The values that are the same in every line of a run.
  struct Setting {
    std::vector<Metric> metrics;
    int ranks;
    std::string device;
    std::string slow_link;  ///< Describes the simulated slow link. It is empty if there is none.
  };

  /// Opens the file. A resumed run keeps the lines of the first `epochs_done` epochs, which its
  /// checkpoint has completed. All other lines are removed. Throws if it cannot be opened.
  MetricsFile(std::string path, Setting setting, std::int64_t epochs_done);

  /// The records that were kept from an earlier run.
  const std::vector<EpochRecord>& kept() const { return kept_; }
  /// Appends and flushes the line of `epoch`, counted from 1. Throws if it cannot be written, and
  /// then leaves no part of that line in the file.
  void write(std::int64_t epoch, const EpochRecord& record);

 private:
  void keep_lines_of(std::int64_t epochs_done);

  std::string path_;
  Setting setting_;
  std::vector<EpochRecord> kept_;
  std::ofstream file_;
};

}  // namespace common
