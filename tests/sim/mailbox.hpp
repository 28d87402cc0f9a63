#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace sim {

/// How the processes of one simulated communicator reach each other: files in a folder.
class Mailbox {
 public:
  static std::string make_folder();

  Mailbox(std::filesystem::path folder, int rank, int size)
      : folder_(std::move(folder)), rank_(rank), size_(size) {}

  void post(const std::string& message);
  /// Every rank's message of this round, once all have posted theirs.
  std::optional<std::vector<std::string>> collect() const;
  /// The last rank to leave removes the folder.
  void leave() const;

 private:
  std::filesystem::path file(const std::string& round, int rank) const;
  bool all_exist(const std::string& round) const;

  std::filesystem::path folder_;
  int rank_;
  int size_;
  long round_ = 0;
};

}  // namespace sim
