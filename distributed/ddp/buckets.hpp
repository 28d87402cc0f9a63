#pragma once

#include <optional>
#include <vector>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/comm_hook.hpp>

namespace lockstep::detail {

/// Several parameters' gradients side by side, so that one all-reduce carries them all.
struct Bucket {
  struct Member {
    std::size_t parameter;  ///< Its place in the model's list.
    Array view;             ///< Its part of `flat`, in its own shape.
  };

  Array flat;
  std::vector<Member> members;
  CollectiveDesc call;

  std::optional<dist::PendingSum> sum;  ///< While it travels.

  /// Waits until `flat` holds the ranks' sum.
  void receive_sum();
  /// Divides each member by its parameter's divisor, unless that is 0.
  void divide(const std::vector<double>& divisors) const;
};

/// Packs the parameters that require a gradient, last first, since backward finishes them in
/// about that order. The result depends on nothing but the arguments, so it is the same on every
/// rank and in every run. `owner_tag` keeps two models' buckets from being taken for each other.
std::vector<Bucket> make_buckets(const std::vector<Tensor>& parameters, double cap_mb,
                                 std::uint64_t owner_tag);

}  // namespace lockstep::detail
