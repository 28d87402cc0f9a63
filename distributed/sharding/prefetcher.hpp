#pragma once

// Overlaps the collectives of FullySharded layers with their computation. prefetcher.cpp explains
// how.

#include <array>
#include <deque>

#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::detail {

class Prefetcher;
struct RankContext;
struct ShardedParameter;

/// The pass in which a parameter is gathered. Each has its own order of parameters.
enum class GatherPass : std::uint8_t { Evaluation, Forward, Recomputation, Backward };

/// One parameter of one layer, as one kind of pass gathers it.
struct ParameterUse {
  bool operator==(const ParameterUse& other) const {
    return parameter.lock() == other.parameter.lock() && pass == other.pass;
  }

  std::weak_ptr<ShardedParameter> parameter = {};
  GatherPass pass = GatherPass::Evaluation;
};

/// A parameter of a FullySharded layer. A tied weight has one of these in each of its layers.
struct ShardedParameter {
  /// What came after a use of the parameter the last time.
  struct History {
    std::uint64_t round = 0;
    std::optional<ParameterUse> next = {};  ///< Has no parameter if the round ended there.
    bool has_changed = false;               ///< Something else came next the time before.
  };

  Tensor tensor;
  std::shared_ptr<Prefetcher> prefetcher;  ///< Null if the layer does not overlap.
  std::int64_t layer_elements = 0;         ///< The elements of all its layer's whole parameters.
  std::uint64_t tag = 0;                   ///< The same on all ranks, and unique in the group.
  std::array<History, 4> history = {};     ///< One for each GatherPass.
};

/// Starts the collectives of one group's FullySharded layers in the background. All the group's
/// ranks must make the same calls in the same order.
class Prefetcher : public std::enable_shared_from_this<Prefetcher> {
 public:
  explicit Prefetcher(dist::ProcessGroup group) : group_(std::move(group)) {}
  /// Returns the group's prefetcher, which lives as long as some layer holds it.
  static std::shared_ptr<Prefetcher> of(const dist::ProcessGroup& group);
  /// Drops all that a rank has prefetched, and keeps it from predicting across this point.
  static void end_rounds(const RankContext& rank);

  /// Checks that all ranks are entering the layer of this parameter, and that what they have
  /// prefetched is up to date. This is a collective.
  void begin_forward(const ShardedParameter& first, GatherPass pass);
  /// Returns the whole of `shard`, and starts to gather the parameters that should follow it.
  Array gather(const std::shared_ptr<ShardedParameter>& parameter, GatherPass pass,
               const MeshShardSpec& spec, const Array& shard);
  /// Starts to reduce-scatter a whole gradient. Only a backward rule may call it.
  ShardTransfer start_scatter(const MeshShardSpec& spec, const Array& gradient);
  /// Returns how many elements of whole gradients may be waiting for their reduce-scatter.
  std::int64_t most_scattering() const { return window(largest_layer_); }

 private:
  struct Pending {
    /// Returns whether `now` is the shard that was sent, with the values that it had then.
    bool is_of(const Array& now) const {
      return now.is_same_view(shard) && now.storage().version() == version;
    }

    ParameterUse use;
    Array shard;
    std::uint64_t version;
    ShardTransfer transfer;
  };

  /// A window holds a layer and a quarter, so that a small layer does not hold up a large one.
  static std::int64_t window(std::int64_t layer) { return layer + layer / 4; }

  void learn(const std::shared_ptr<ShardedParameter>& parameter, GatherPass pass);
  void note_next(const ParameterUse& next);
  std::optional<ParameterUse> predict_after(const ParameterUse& use) const;
  void prefetch_after(ParameterUse use);
  Pending start_gather(const ParameterUse& use, const MeshShardSpec& spec, const Array& shard);
  StartOptions in_order() const;
  void note_started(const ShardTransfer& transfer);
  void end_round_with_backward();
  void end_round();
  void forget();

  dist::ProcessGroup group_;
  std::deque<Pending> pending_;       ///< The gathers that no layer has asked for yet, in order.
  std::optional<dist::Work> newest_;  ///< The collective that was started last.
  ParameterUse latest_;               ///< The last use in this round.
  std::uint64_t round_ = 1;
  std::uint64_t first_round_ = 1;  ///< The history of earlier rounds is forgotten.
  std::uint64_t digest_ = 0;       ///< A hash of all that has happened since then.
  std::int64_t largest_layer_ = 0;
  bool ends_with_backward_ = false;
};

}  // namespace lockstep::detail
