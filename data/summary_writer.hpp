#pragma once

/// \file
/// Writes curves for TensorBoard.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
class EventFile;
}

/// Options for `SummaryWriter`.
struct SummaryWriterOptions {
  /// Hides what earlier runs have written to the folder from this step on. A resumed run gives its
  /// first step, so that the steps which it repeats appear once.
  std::optional<std::int64_t> purge_step = {};
};

/// Writes numbers that `tensorboard --logdir FOLDER` shows as curves. Every rank may make the same
/// calls, and only rank 0 writes. Each writer adds a new file, which names no host and no user.
class SummaryWriter {
 public:
  /// Creates `folder` if needed. Throws if that fails, or if Lockstep was built without protozero.
  explicit SummaryWriter(std::filesystem::path folder, const SummaryWriterOptions& options = {});

  /// Adds a point to the curve `tag`, as a float32, and writes it to the file at once. A slash in
  /// the tag, as in "loss/train", groups curves. This waits for the device of a tensor.
  ///
  /// Throws if the tag is empty or not UTF-8, if a tensor does not have one element, or if the
  /// write fails.
  void add_scalar(const std::string& tag, const TensorOrScalar& value, std::int64_t step);

 private:
  std::filesystem::path folder_;
  SummaryWriterOptions options_;
  bool is_on_rank_0_;
  std::shared_ptr<detail::EventFile> file_;  ///< It is null until the first point.
};

}  // namespace lockstep
