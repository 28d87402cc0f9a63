#pragma once

#include <lockstep/core/capture/command_list.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail {

/// A back end that writes each kernel to `list`, as a command for the GPU's own back end.
std::unique_ptr<Backend> make_deferring_backend(CommandList& list);

/// Stands in for a stream of `device` while its work is deferred. The list keeps its commands in
/// order by itself, so only the wait for a collective has to be written down.
class DeferredStream final : public Stream {
 public:
  explicit DeferredStream(Device device) : device_(device) {}

  Event record() override { return last_collective; }
  void wait(const Event& event) override;
  bool has_passed(const Event& event) override;
  void synchronize() override;
  Event record_time() override { return nullptr; }
  double seconds_between(const Event& /*start*/, const Event& /*end*/) override { return 0; }

  Event last_collective;

 private:
  Device device_;
};

}  // namespace lockstep::detail
