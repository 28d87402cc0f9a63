#pragma once

#include <optional>
#include <string_view>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/autograd/tensor_version.hpp>
#include <lockstep/distributed/collectives/named_checksums.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// A checksum whose kernels have been queued. Only `read` waits for a GPU.
struct PendingChecksum {
  NamedChecksum read() const;

  NamedChecksum checksum;
  Tensor sums = {};  ///< For a parameter on a GPU, the sums that the value will be made from.
};

/// The parameters that one drift check covers, and their checksums. Nothing here communicates.
///
/// Replicas are compared by their values. Shards cannot be, so they are compared by the settings
/// that their optimizer has stepped them with.
class WatchedParameters {
 public:
  /// Adds a parameter of the wrapped module. All ranks must add theirs in the same order.
  void add(const NamedTensor& parameter, bool is_replicated);
  /// Makes `update` also add the parameters that an optimizer holds but no wrapper does. Their
  /// replicas are taken to be the ranks of `group`.
  void include_outside_parameters(const dist::ProcessGroup& group) { outside_group_ = group; }
  /// Reads the learning rates and the outside parameters from this rank's optimizers.
  void update();

  bool contains(const Tensor& parameter) const;
  bool has_shards() const;
  /// Returns a hash of the learning rates and, on the CPU, of a few elements of each parameter.
  std::uint64_t sample() const;
  /// Starts the checksums of all parameters.
  std::vector<PendingChecksum> checksums() const { return collect(false); }
  /// Leaves out the parameters that something has changed since their last step. After training, a
  /// rank may load other weights by itself.
  std::vector<PendingChecksum> checksums_of_last_step() const { return collect(true); }

 private:
  struct Entry {
    bool is_active() const;
    bool was_stepped_last() const;
    /// Returns a hash of the settings that a shard has been stepped with, or nothing for no shard.
    std::optional<std::uint64_t> shard_settings() const;

    std::string name;
    Tensor tensor;
    std::uint64_t id;
    bool is_replicated = true;
    bool is_outside = false;
    /// If this is set, the parameter is ignored until something writes to it.
    std::optional<TensorVersion> idle = {};

    // `update` sets these. They are kept, because the optimizer and the reducer are destroyed
    // before the final checksums are made.
    Tensor holder = {};  ///< The tensor that is stepped: the parameter, or its shard.
    double lr = 0;
    std::string_view writer = {};  ///< The op that had written to it last.
  };

  void add_outside_parameters(const std::vector<Tensor>& parameters);
  std::vector<PendingChecksum> collect(bool of_last_step) const;

  std::vector<Entry> entries_;
  std::optional<dist::ProcessGroup> outside_group_;
};

}  // namespace lockstep::detail
