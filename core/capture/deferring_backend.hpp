#pragma once

#include <lockstep/core/capture/command_list.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail {

/// Returns a backend that launches no kernels. It appends each one to `list`, as a command that
/// will call the GPU's real backend.
std::unique_ptr<Backend> make_deferring_backend(CommandList& list);

/// Replaces a stream of `device` while the device's work is deferred. A `CommandList` already keeps
/// its commands in order, so the only wait that must be added to it is a wait for a collective.
class DeferredStream final : public Stream {
 public:
  explicit DeferredStream(Device device) : device_(device) {}

  Event record() override { return last_collective; }
  void wait(const Event& event) override;
  bool is_complete(const Event& event) override;
  void synchronize() override;

  /// The event that `record` returns. Whoever defers a collective on this stream sets it.
  Event last_collective;

 private:
  Device device_;
};

}  // namespace lockstep::detail
