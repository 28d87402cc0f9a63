#pragma once

#include <memory>
#include <utility>

#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/comm_hook.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace detail {
class Reducer;
class DataParallelBase;
}  // namespace detail

namespace dist {

struct DataParallelOptions {
  /// After each synchronised backward, buffers that have changed are copied from rank 0.
  bool broadcast_buffers = true;
  /// Gradients travel in buckets of about this many MiB. The first has at most 1, to start early.
  double bucket_cap_mb = 25;
  /// The most steps between two calls of `check_replicas`. With 0 it is never called for you.
  std::int64_t drift_check_every = 1000;
  /// Each rank keeps only its shard of the gradients, for a `ShardedOptimizer`.
  bool sharded = false;
  /// Takes the place of each bucket's all-reduce.
  CommHook comm_hook = {};
};

/// While it lives, backward passes add to this rank's gradients and exchange nothing.
class [[nodiscard]] NoSyncGuard {
 public:
  NoSyncGuard(NoSyncGuard&&) noexcept = default;
  NoSyncGuard& operator=(NoSyncGuard&&) noexcept = default;
  ~NoSyncGuard() = default;

 private:
  friend class detail::DataParallelBase;
  explicit NoSyncGuard(std::shared_ptr<void> hold) : hold_(std::move(hold)) {}

  std::shared_ptr<void> hold_;
};

}  // namespace dist

namespace detail {

/// The part of DistributedDataParallel that does not depend on the module's type.
class DataParallelBase {
 public:
  /// `loss` is this rank's mean over `count` items, such as rows or tokens. The parameters get the
  /// gradient of the mean over all ranks' items, however unevenly those are spread.
  ///
  /// Counts add up across `no_sync` passes. A rank with nothing takes part with `backward({}, 0)`.
  /// If every count is 0, the gradients stay as they were. Plain `loss.backward()` works too, and
  /// weighs all ranks alike.
  void backward(const Tensor& loss, const TensorOrScalar& count);

  /// For gradient accumulation: hold the guard during all but the last backward before a step.
  dist::NoSyncGuard no_sync(bool enabled = true);

  /// Collective. Throws unless every rank has the same parameters, and names the first that
  /// differs.
  void check_replicas() const;

 protected:
  DataParallelBase(nn::Module& module, const dist::ProcessGroup& world,
                   const dist::DataParallelOptions& options);
  DataParallelBase(DataParallelBase&&) noexcept;
  ~DataParallelBase();

 private:
  std::unique_ptr<Reducer> reducer_;
};

}  // namespace detail

namespace dist {

/// Keeps each rank's copy of a module identical: it starts them all from rank 0's values, and
/// averages their gradients during backward.
///
/// It works through hooks on the parameters, so unused, frozen and tied parameters need no flag,
/// and neither does calling the module directly. Its forward adds no communication. Gradients are
/// views of memory that the next step reuses; `clone()` one to keep it.
template <std::derived_from<nn::Module> Module>
class DistributedDataParallel : public detail::DataParallelBase {
 public:
  /// Collective. `module` must stay where it is for as long as this wrapper is used.
  DistributedDataParallel(Module& module, const ProcessGroup& world,
                          const DataParallelOptions& options = {})
      : DataParallelBase(module, world, options), module_(&module) {}

  template <class... Args>
  decltype(auto) operator()(Args&&... args) const {
    const TraceScope traced("forward");
    return module_->forward(std::forward<Args>(args)...);
  }

  Module& module() const { return *module_; }
  std::vector<Tensor> parameters() const { return module_->parameters(); }
  std::vector<NamedTensor> named_parameters() const { return module_->named_parameters(); }
  /// The module's own names, with no prefix.
  StateDict state_dict() const { return module_->state_dict(); }
  /// Call it on every rank.
  void load_state_dict(const StateDict& state) const { module_->load_state_dict(state); }

 private:
  Module* module_;
};

}  // namespace dist
}  // namespace lockstep
