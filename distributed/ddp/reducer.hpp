#pragma once

#include <lockstep/autograd/graph.hpp>
#include <lockstep/distributed/data_parallel.hpp>

namespace lockstep::detail {

/// The name that starts the wrapper's error messages.
inline constexpr const char* kDdp = "DistributedDataParallel";

/// Follows a module's gradients through backward, and counts the items behind each of them. A
/// subclass sums the gradients over the ranks. reducer.cpp explains the steps.
class Reducer {
 public:
  Reducer(nn::Module& module, const dist::ProcessGroup& group);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  virtual ~Reducer();

  /// Returns how many backward passes the reducer has taken part in.
  std::int64_t passes() const { return passes_; }
  /// Takes part in the other ranks' pass, although no gradient has been computed on this rank.
  void run_empty_pass(double count);
  /// Returns whether the next pass is the only one of its step, so that nothing is accumulated.
  bool is_between_steps() const { return is_syncing() && !is_accumulating(); }

  const dist::ProcessGroup world;
  /// Each `NoSyncGuard` holds a copy. While one exists, backward skips the all-reduce.
  const std::shared_ptr<void> no_sync_token = std::make_shared<char>();
  /// Called at the end of each pass that has averaged the gradients.
  std::function<void()> after_reduction;

 protected:
  /// The reducer's state for one parameter. The engine calls it as the leaf's observer.
  struct Parameter final : LeafObserver {
    Parameter(Reducer& reducer, const NamedTensor& named)
        : reducer(reducer), name(named.first), tensor(named.second), holder(named.second) {}

    void on_expected(const BackwardPolicy* policy) override { reducer.on_expected(*this, policy); }
    void on_ready() override { reducer.on_ready(*this); }
    void on_cleared() override;
    bool grad_is_partial() const override { return is_partial; }
    const Tensor& grad_holder() const override { return holder; }

    Leaf& leaf() const { return *TensorAccess::impl(tensor)->node->leaf; }
    /// Writes this rank's term of the sum to `out`. Usually the engine has put it there already.
    void write_local_grad(const Array& out) const;
    /// Ends the accumulation, and makes `gradient` the parameter's. It may be undefined.
    void finalize_grad(const Array& gradient);

    Reducer& reducer;
    std::string name;
    Tensor tensor;
    Tensor holder;            ///< The tensor that gets the averaged gradient.
    bool is_pending = false;  ///< The running pass will reach it, but has not yet.

    // An accumulation is a run of no_sync passes and the pass that ends it, or one pass alone.
    bool is_partial = false;  ///< An accumulation is under way, so `grad` is only a local sum.
    double items = 0;         ///< The sum of the counts of its passes.
    bool has_plain = false;   ///< One of its passes came from `loss.backward()`, without a count.
    bool is_used = false;     ///< This rank had a gradient when it launched the parameter.
    Array earlier_grad = {};  ///< The gradient from before it, if that was not cleared.
  };

  /// Called at the start of each pass.
  virtual void prepare() = 0;
  /// Called once for each parameter, from the last to the first, when its local gradient is final.
  virtual void mark_ready(std::size_t index) = 0;
  /// Waits for the sums, divides them, and finalizes every parameter's gradient.
  virtual void finish() = 0;
  /// Called after an exception, when collectives may still be running.
  virtual void abandon() = 0;

  /// Returns what to divide each parameter's sum by, or 0 for a parameter that no rank has used.
  /// This is a collective.
  std::vector<double> divisors() const;
  bool is_accumulating() const;

  const std::uint64_t tag_;  ///< Tells this model's collectives from another model's.
  std::vector<Parameter> parameters_;

 private:
  bool is_syncing() const { return no_sync_token.use_count() == 1; }
  void on_expected(Parameter& parameter, const BackwardPolicy* policy);
  void begin_pass(std::optional<double> count);
  void on_ready(Parameter& parameter);
  void launch_ready_parameters();
  void end_pass();
  void abandon_pass();

  enum class Phase : std::uint8_t { Idle, Expecting, Receiving } phase_ = Phase::Idle;
  std::int64_t passes_ = 0;
  bool syncing_ = false;        ///< The running pass is outside no_sync.
  std::size_t unlaunched_ = 0;  ///< The parameters before this index have not been launched.
};

/// Returns the reducer that gives every rank all of the averaged gradients.
std::unique_ptr<Reducer> make_bucket_reducer(nn::Module& module, const dist::ProcessGroup& world,
                                             const dist::DataParallelOptions& options);
/// Returns the reducer that gives every rank only its own shard of them.
std::unique_ptr<Reducer> make_sharded_reducer(nn::Module& module, const dist::ProcessGroup& world);

}  // namespace lockstep::detail
