#pragma once

/// \file
/// The interface of data that is produced while training runs.

#include <array>
#include <optional>

#include <lockstep/autograd/state_dict.hpp>

namespace lockstep {

namespace detail {
/// Marks an object whose state is one rank's place in its own stream. `Checkpoint` looks for it.
struct RankStream {};
[[noreturn]] void refuse_to_resume_stream();
}  // namespace detail

namespace data {

/// A source of samples whose number is not known, such as a simulation or a detector. Each sample
/// has `N` tensors. Each rank has a stream of its own, which must give other samples than the other
/// ranks' streams. A `StreamLoader` makes the batches.
///
/// Derive from this class and override `next`. If the source can go on from where it was, also
/// override `state_dict` and `load_state_dict`. Otherwise `Checkpoint::track` refuses it.
template <std::size_t N = 2>
class StreamDataset : public detail::RankStream {
 public:
  /// One sample, or a batch of them.
  using Sample = std::array<Tensor, N>;

  virtual ~StreamDataset() = default;

  /// Returns the next sample, or nothing if the stream has run dry. It may wait for the sample, up
  /// to the job's timeout. A loader copies the sample at once, so its memory may be used again.
  virtual std::optional<Sample> next() = 0;

  /// Returns all that the stream needs to go on from its next sample. By default it throws.
  virtual StateDict state_dict() const { detail::refuse_to_resume_stream(); }
  /// Goes on from a state that `state_dict` has returned. By default it throws.
  virtual void load_state_dict(const StateDict& /*state*/) { detail::refuse_to_resume_stream(); }
};

}  // namespace data
}  // namespace lockstep
