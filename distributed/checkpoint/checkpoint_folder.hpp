#pragma once

// The files in a checkpoint's folder. Only rank 0 has an object of this class.

#include <lockstep/distributed/checkpoint/checkpoint_file.hpp>
#include <lockstep/distributed/checkpoint/tracked_state.hpp>

namespace lockstep::detail {

/// The name of the fact that holds `RankContext::restarter`. Files store it, so it must not change.
inline constexpr const char* kRestarterFact = "restarted by";

class CheckpointFolder : public std::enable_shared_from_this<CheckpointFolder> {
 public:
  /// Creates the folder if needed, and locks it. It will hold the `keep` newest checkpoints. It
  /// waits for the lock for up to `patience`, because a job that has just failed may still hold it.
  CheckpointFolder(std::filesystem::path path, int keep, std::chrono::seconds patience);

  /// Returns the path of the newest checkpoint, or of the one that is `age` saves older.
  std::filesystem::path file(int age = 0) const;

  /// Opens the newest checkpoint that is whole, and reports any newer one on stderr. Returns null
  /// if there are no checkpoints. Throws if all are damaged.
  std::unique_ptr<CheckpointReader> open_newest();
  /// Records that the file from `open_newest` has been loaded into `tensors`.
  void note_restored(const TrackedTensors& tensors);

  /// Prepares for `file()` to be replaced, and returns an object that must live until `end_save`.
  /// Throws if the folder has a checkpoint that the run with these `tensors` knows nothing of,
  /// unless an earlier attempt with the same `restarter` has written it.
  std::shared_ptr<void> begin_save(const TrackedTensors& tensors,
                                   const std::string& restarter) const;
  /// Makes the replaced file the second newest, and so on. Any thread may call it.
  void end_save();

 private:
  bool has_file(int age) const;
  std::filesystem::path replaced_file() const { return path_ / ".replaced-checkpoint.tmp"; }
  std::vector<std::shared_ptr<const void>> owners(const TrackedTensors& tensors) const;
  void note_use(const TrackedTensors& tensors, bool restored) const;
  bool was_written_under(const std::string& restarter) const;
  bool belongs_to_run(const TrackedTensors& tensors) const;

  std::filesystem::path path_;
  std::filesystem::path canonical_path_;
  int keep_;
  std::shared_ptr<void> lock_;
  bool newest_is_damaged_ = false;
};

}  // namespace lockstep::detail
