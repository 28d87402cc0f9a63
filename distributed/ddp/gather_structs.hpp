#pragma once

#include <type_traits>
#include <vector>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Returns all ranks' values, one rank's after another's.
template <class T>
std::vector<T> gather_structs(const std::vector<T>& own, const dist::ProcessGroup& world) {
  static_assert(std::is_trivially_copyable_v<T>);
  const Tensor bytes = world.all_gather(
      wrap(kernels::from_host(own.data(), {std::ssize(own), sizeof(T)}, DType::UInt8)));
  std::vector<T> all(bytes.size(0));
  kernels::to_host(array_of("all_gather", bytes), all.data());
  return all;
}

}  // namespace lockstep::detail
