#pragma once

#include <lockstep/core/backend.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/distributed/transport.hpp>

namespace lockstep::detail {

/// The back end of a group of one, so that a single GPU needs no NCCL.
class SoloTransport final : public Transport {
 public:
  explicit SoloTransport(Device device) : device_(device) {}

  Stream& stream(const Call& /*call*/) override { return backend(device_).compute_stream(); }

  void all_reduce(const Call& /*call*/, const Array& /*data*/) override {}
  void broadcast(const Call& /*call*/, const Array& /*data*/) override {}
  void all_gather(const Call& /*call*/, const Array& part, const Array& whole,
                  std::span<const std::int64_t> /*starts*/) override {
    kernels::copy(part, whole);
  }
  void reduce_scatter(const Call& /*call*/, const Array& whole, const Array& part,
                      std::span<const std::int64_t> /*starts*/) override {
    kernels::copy(whole, part);
  }
  // Never called: ProcessGroup refuses a rank as its own peer.
  void send(const Call& /*call*/, const Array& /*data*/) override {}
  void recv(const Call& /*call*/, const Array& /*data*/) override {}

 private:
  Device device_;
};

}  // namespace lockstep::detail
