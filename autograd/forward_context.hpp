#pragma once

// What a forward pass depends on besides its inputs. `recompute` notes all of it, so that it can
// run a part of that pass again in the middle of backward.

#include <functional>
#include <memory>
#include <vector>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/non_copyable.hpp>

namespace lockstep::detail {

/// Declares that the calling thread's ops run in a setting that will be gone by backward, such as
/// gathered parameters. `reenter` must call its argument with that setting restored.
class ForwardScope : NonCopyable {
 public:
  using Reenter = std::function<void(const std::function<void()>&)>;

  explicit ForwardScope(Reenter reenter);
  ~ForwardScope();
};

/// A copy of the calling thread's autocast setting, batches, generator and forward scopes.
class ForwardContext {
 public:
  ForwardContext();

  /// Calls `body` in that context with gradients enabled, and then restores the thread's own.
  void run(const std::function<void()>& body) const;

 private:
  void run_in_scopes(std::size_t first, const std::function<void()>& body) const;

  bool autocast_;
  /// These are copies, because a frame stays on its thread's stack for as long as it has an owner.
  std::vector<std::shared_ptr<const BatchFrame>> batch_frames_;
  std::shared_ptr<const NoiseState> noise_;
  std::vector<ForwardScope::Reenter> scopes_;  ///< The outermost comes first.
};

}  // namespace lockstep::detail
