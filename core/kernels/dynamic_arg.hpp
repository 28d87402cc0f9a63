#pragma once

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// A kernel argument that changes from step to step, such as the learning rate.
///
/// A captured graph keeps the arguments that its kernels had during the capture. So in a graph, the
/// kernel reads this one from device memory, which the host updates before each replay.
template <class T>
struct DynamicArg {
  T value;
  const T* on_device = nullptr;  ///< Null outside a graph. If set, it overrides `value`.

  LOCKSTEP_HOST_DEVICE T get() const { return on_device != nullptr ? *on_device : value; }
};
template <class T>
DynamicArg(T) -> DynamicArg<T>;

}  // namespace lockstep::detail
