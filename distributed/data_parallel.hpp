#pragma once

/// \file
/// DistributedDataParallel, which keeps a copy of a model on every rank and averages its gradients.

#include <array>
#include <memory>
#include <span>
#include <utility>

#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/comm_hook.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace detail {
class DataParallelBase;
class Reducer;
class Replicas;
}  // namespace detail

namespace dist {

/// The options of DistributedDataParallel.
struct DataParallelOptions {
  /// If true, buffers that have changed are copied from rank 0 after each backward outside
  /// `no_sync`.
  bool broadcast_buffers = true;
  /// Gradients are all-reduced in buckets of about this many MiB. The first bucket is closed at
  /// 1 MiB, so that it can start early. It must not be negative.
  double bucket_cap_mb = 25;
  /// The replicas are compared at steps 2, 4, 8 and so on, until the gap is this many steps. A
  /// sample is compared every 8 steps. With 0, they are compared only when you call
  /// `check_replicas`.
  std::int64_t drift_check_every = 1000;
  /// If true, each rank keeps only its shard of the gradients, for a ShardedOptimizer.
  bool sharded = false;
  /// If set, it is called in place of each bucket's all-reduce. It cannot be used with `sharded`.
  CommHook comm_hook = {};
};

/// While this guard lives, backward passes add to this rank's gradients and do not communicate.
class [[nodiscard]] NoSyncGuard {
 public:
  NoSyncGuard(NoSyncGuard&&) noexcept = default;
  NoSyncGuard& operator=(NoSyncGuard&&) noexcept = default;
  ~NoSyncGuard() = default;

 private:
  friend class detail::DataParallelBase;
  explicit NoSyncGuard(std::shared_ptr<void> token) : token_(std::move(token)) {}

  std::shared_ptr<void> token_;
};

}  // namespace dist

namespace detail {

/// The part of DistributedDataParallel that does not depend on the module's type.
class DataParallelBase {
 public:
  /// Runs backward, and gives the parameters the gradient of the mean loss over all ranks' items.
  /// `loss` is this rank's mean over `count` items, such as rows or tokens. The counts may differ
  /// between ranks, and they add up across `no_sync` passes.
  ///
  /// Every rank must call it. A rank that has no items calls `backward({}, 0)`. If every count is
  /// 0, the gradients stay as they were. A loss that was divided by something other than `count`,
  /// such as its class weights, or that is a sum, also gets the gradient that one rank would.
  ///
  /// A plain `loss.backward()` does the same with the rows of a loader's batch or of a
  /// `data::BatchScope` as the count. Without either, it gives all ranks the same weight.
  ///
  /// Throws Error if `loss` is not one element, or if `count` is negative or not finite, which is
  /// not checked for a count on the GPU in a StepGraph. Also throws if no weights can make the
  /// result that of one rank, as for the square root of a mean over the batch. Throws
  /// CollectiveError if the ranks are out of step, or if a check finds that the replicas differ.
  void backward(const Tensor& loss, const TensorOrScalar& count);

  /// Returns a guard for gradient accumulation. Hold it during all but the last backward before a
  /// step. If `enabled` is false, the guard does nothing.
  dist::NoSyncGuard no_sync(bool enabled = true);

  /// Compares all ranks' parameters, and throws a CollectiveError that names the first one that
  /// differs. Every rank must call it.
  void check_replicas() const;

 protected:
  DataParallelBase(nn::Module& module, const dist::ProcessGroup& world,
                   const dist::DataParallelOptions& options);
  DataParallelBase(DataParallelBase&&) noexcept;
  ~DataParallelBase();

  /// Looks for members that a forward has used but that are not registered, and returns `output`.
  Tensor watch_forward(Tensor output, std::span<const Tensor> inputs) const;

 private:
  std::unique_ptr<Replicas> replicas_;
  std::unique_ptr<Reducer> reducer_;
  std::shared_ptr<const void> batch_norms_;
};

}  // namespace detail

namespace dist {

/// Keeps every rank's copy of a module identical. It starts them all from rank 0's values, and
/// averages their gradients during backward.
///
/// It works through hooks on the parameters. So unused, frozen and tied parameters need no option,
/// and you may call the module directly. Its forward adds no communication, except that its batch
/// norms train on the rows of all ranks.
template <std::derived_from<nn::Module> Module>
class DistributedDataParallel : public detail::DataParallelBase {
 public:
  /// Wraps `module`, which must not be moved or destroyed while the wrapper is used. Every rank of
  /// `world` must call it. Throws Error if an option is invalid or the module is wrapped already,
  /// and CollectiveError if the ranks' modules differ in their names, shapes or dtypes.
  DistributedDataParallel(Module& module, const ProcessGroup& world,
                          const DataParallelOptions& options = {})
      : DataParallelBase(detail::ModuleAccess::with_size(module), world, options),
        module_(&module) {}

  /// Calls the module's `forward` with these arguments, and returns its result.
  template <class... Args>
  decltype(auto) operator()(Args&&... args) const {
    const TraceScope traced("forward");
    using Output = decltype(module_->forward(std::forward<Args>(args)...));
    if constexpr ((std::same_as<Output, Tensor> && ... &&
                   std::same_as<std::decay_t<Args>, Tensor>)) {
      const std::array<Tensor, sizeof...(Args)> inputs{args...};
      return watch_forward(module_->forward(std::forward<Args>(args)...), inputs);
    } else {
      return module_->forward(std::forward<Args>(args)...);
    }
  }

  /// Returns the wrapped module.
  Module& module() const { return *module_; }
  /// Returns the module's parameters.
  std::vector<Tensor> parameters() const { return module_->parameters(); }
  /// Returns the module's parameters with their names.
  std::vector<NamedTensor> named_parameters() const { return module_->named_parameters(); }
  /// Returns the module's state dict. Unlike PyTorch, it adds no prefix to the names.
  StateDict state_dict() const { return module_->state_dict(); }
  /// Loads `state` into this rank's module, and throws if it does not fit. Call it on every rank.
  void load_state_dict(const StateDict& state) const { module_->load_state_dict(state); }

 private:
  Module* module_;
};

}  // namespace dist
}  // namespace lockstep
