#pragma once

// The files behind a `Folder`, and the states in which a kill can leave them.

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "grader/folder.hpp"

namespace course {

/// Each file's tensor by name. The tensor of a file that is cut short is undefined.
using Files = std::map<std::string, Tensor>;

/// What a kill leaves, and when it came.
struct Kill {
  Files files;
  std::string moment;
};

/// A rank's collectives divide its work into phases. No rank begins a phase before all have ended
/// the one before, but within a phase each may be any distance ahead of the others.
struct Disk {
  /// One atomic change. A write is two: the first cuts the file short, and the second fills it.
  struct Change {
    void apply_to(Files& target) const;

    int rank;
    int phase;
    std::string description;
    std::string removed;  ///< The file that goes away, if any.
    std::string written;  ///< The file that gets `contents`, if any.
    Tensor contents = {};
  };

  explicit Disk(const Files& initial) : before(initial), files(initial) {}

  /// Takes over what the ranks did in a first run of the same calls. A listing then also shows the
  /// files that other ranks write in the same phase, as it would if those ranks were ahead.
  void foresee(const Disk& first_run);
  void change(const Change& change);
  /// Notes a use of a file. It is a race if another rank uses the file in the same phase, and one
  /// of the two changes it.
  void use(const std::string& name, int rank, int phase, bool changes_it);
  /// Fails if there has been a race.
  void expect_no_race() const;
  /// Returns what a kill leaves after each change of each rank, once while the other ranks have not
  /// begun that phase, and once after they have ended it.
  std::vector<Kill> kills() const;

  struct Users {
    std::set<int> ranks;
    bool is_changed = false;
  };

  std::mutex mutex;
  Files before, files;
  std::vector<Change> changes, foreseen;
  std::map<std::pair<int, std::string>, Users> users;  ///< By phase and file.
};

}  // namespace course
