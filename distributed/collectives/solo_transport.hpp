#pragma once

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/collectives/transport.hpp>

namespace lockstep::detail {

/// The device transport of a group of one rank. With it, a single GPU needs no NCCL.
class SoloTransport final : public Transport {
 public:
  explicit SoloTransport(Device device) : device_(device) {}

  Stream& stream(const CollectiveDesc& /*desc*/) override {
    return backend(device_).compute_stream();
  }

  /// With one rank, the output of every collective equals its input.
  void run(const CollectiveDesc& /*desc*/, const Buffers& buffers) override {
    kernels::copy(buffers.in, buffers.out);
  }

 private:
  Device device_;
};

}  // namespace lockstep::detail
