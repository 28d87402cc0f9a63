#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "epoch_record.hpp"

namespace mlp {

/// What --metrics writes: a line of JSON for each epoch.
class MetricsFile {
 public:
  /// What all of a run's lines have in common.
  struct Setting {
    bool is_regression;
    int ranks;
    std::string device;
    std::string slow_link;  ///< Empty without one.
  };

  /// A resumed run keeps the records of the `epochs_done` that its checkpoint has behind it.
  MetricsFile(std::string path, Setting setting, std::int64_t epochs_done);

  const std::vector<EpochRecord>& kept() const { return kept_; }
  void write(std::int64_t epoch, const EpochRecord& record);

 private:
  std::string path_;
  Setting setting_;
  std::vector<EpochRecord> kept_;
  std::ofstream file_;
};

}  // namespace mlp
