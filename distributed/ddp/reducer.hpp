#pragma once

#include <algorithm>
#include <cmath>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/ddp/count.hpp>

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

  /// Returns whether the reducer averages over exactly the ranks of `group`.
  bool spans(const dist::ProcessGroup& group) const;
  /// Returns whether that is true of any reducer that the calling thread has made.
  static bool any_spans(const dist::ProcessGroup& group);

  /// Returns how many backward passes the reducer has taken part in.
  std::int64_t passes() const { return passes_; }
  /// Takes part in the other ranks' pass, although no gradient has been computed on this rank.
  void run_empty_pass(const std::optional<Count>& count);
  /// Returns whether the next pass is outside `no_sync`.
  bool is_syncing() const { return no_sync_token.use_count() == 1; }
  /// Returns whether earlier passes have left gradients that are not averaged yet.
  bool is_accumulating() const;

  struct Range {
    double least = INFINITY, most = -INFINITY;

    void include(double value) { *this = {std::min(least, value), std::max(most, value)}; }
  };
  /// The values that `TermWeights::divisor_ratio` has had in this accumulation.
  Range divisor_ratios;
  Range mean_scales;             ///< The same for `TermWeights::scale_of_means`.
  bool compares_ratios = false;  ///< Whether one of the two must hold a single value.
  /// Whether the program has sliced the current batch itself for the latest pass.
  bool slices_batch = false;
  /// Whether the latest pass was a plain `loss.backward()` that adds up the ranks' losses.
  bool adds_plain_sums = false;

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

    void on_expected(const PassStart& pass) override { reducer.on_expected(*this, pass); }
    void on_ready() override { reducer.on_ready(*this); }
    void on_cleared() override;
    bool grad_is_partial() const override { return is_partial; }
    const Tensor& grad_holder() const override { return holder; }
    double loss_over_ranks(const std::function<Tensor()>& closure) const override;

    Leaf& leaf() const { return *TensorAccess::impl(tensor)->node->leaf; }
    /// Writes this rank's term of the sum to `out`. Usually the engine has put it there already.
    void write_local_grad(const Array& out) const;
    /// Ends the accumulation, and makes `gradient` the parameter's. It may be undefined.
    void finalize_grad(const Array& gradient);
    /// Gives `grad` a copy of `loan`, and notes whether it is a sum over the ranks.
    void label_grad() const;
    /// Returns whether the program still holds a gradient that it has since cleared.
    bool is_old_grad_kept() const;

    Reducer& reducer;
    std::string name;
    Tensor tensor;
    Tensor holder;  ///< The tensor that gets the averaged gradient.
    std::shared_ptr<void> loan = std::make_shared<char>();  ///< Each `grad` holds a copy.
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
  std::vector<double> divisors();
  /// Divides a sum in place by one of those, unless that is 0. The sum may have been divided by
  /// `so_far` already.
  void divide(const Array& values, double divisor, int so_far = 1) const;

  const std::uint64_t tag_;  ///< Tells this model's collectives from another model's.
  std::vector<Parameter> parameters_;

 private:
  void on_expected(Parameter& parameter, const PassStart& pass);
  void begin_pass(const std::optional<Count>& count);
  void on_ready(Parameter& parameter);
  void launch_ready_parameters();
  void end_pass();
  void abandon_pass();
  void add_gpu_count(const Count& count);
  void read_gpu_count();

  enum class Phase : std::uint8_t { Idle, Expecting, Receiving } phase_ = Phase::Idle;
  std::int64_t passes_ = 0;
  bool syncing_ = false;        ///< The running pass is outside no_sync.
  std::size_t unlaunched_ = 0;  ///< The parameters before this index have not been launched.
  GpuCount gpu_count_;
  /// `any_spans` holds a weak pointer to this, and so knows whether the reducer still exists.
  const std::shared_ptr<const Reducer*> self_ = std::make_shared<const Reducer*>(this);
};

/// Returns the reducer that gives every rank all of the averaged gradients.
std::unique_ptr<Reducer> make_bucket_reducer(nn::Module& module, const dist::ProcessGroup& world,
                                             const dist::DataParallelOptions& options);
/// Returns the reducer that gives every rank only its own shard of them.
std::unique_ptr<Reducer> make_sharded_reducer(nn::Module& module, const dist::ProcessGroup& world);

}  // namespace lockstep::detail
