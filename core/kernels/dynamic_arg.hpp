#pragma once

#include <lockstep/core/host_device.hpp>

namespace lockstep::detail {

/// A kernel's argument that changes from step to step, such as a learning rate. A captured graph
/// would freeze it, so there it is read from device memory, which each replay fills anew.
template <class T>
struct DynamicArg {
  T value;
  const T* on_device = nullptr;

  LOCKSTEP_HOST_DEVICE T get() const { return on_device != nullptr ? *on_device : value; }
};
template <class T>
DynamicArg(T) -> DynamicArg<T>;

}  // namespace lockstep::detail
