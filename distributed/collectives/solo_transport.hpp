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

  void all_reduce(const CollectiveDesc& /*desc*/, const Array& /*data*/) override {}
  void broadcast(const CollectiveDesc& /*desc*/, const Array& /*data*/) override {}
  void all_gather(const CollectiveDesc& /*desc*/, const Array& part, const Array& whole,
                  std::span<const std::int64_t> /*starts*/) override {
    kernels::copy(part, whole);
  }
  void reduce_scatter(const CollectiveDesc& /*desc*/, const Array& whole, const Array& part,
                      std::span<const std::int64_t> /*starts*/) override {
    kernels::copy(whole, part);
  }
  // These are never called, because ProcessGroup refuses a rank as its own peer.
  void send(const CollectiveDesc& /*desc*/, const Array& /*data*/) override {}
  void recv(const CollectiveDesc& /*desc*/, const Array& /*data*/) override {}

 private:
  Device device_;
};

}  // namespace lockstep::detail
