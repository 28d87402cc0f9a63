#pragma once

#include <lockstep/autograd/graph.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>

namespace lockstep::detail {

/// Follows a module's gradients through backward, and counts the items behind them. A subclass
/// moves them between the ranks. exchange.cpp explains how.
class Reducer {
 public:
  Reducer(nn::Module& module, const dist::ProcessGroup& group,
          const dist::DataParallelOptions& options);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  virtual ~Reducer();

  void backward(const Tensor& loss, double count);
  /// Whether the next pass is the only one of its step.
  bool is_between_steps() const { return is_syncing() && !is_accumulating(); }

  const dist::ProcessGroup world;
  Replicas replicas;
  /// Passes exchange nothing for as long as anyone else holds this.
  const std::shared_ptr<void> no_sync_token = std::make_shared<char>();

 protected:
  struct Parameter {
    std::string name;
    Tensor tensor;
    bool pending = false;  ///< The running pass has yet to reach it.

    // What has gone into its gradient since that was last exchanged or cleared.
    double items = 0;         ///< From `backward(loss, count)`.
    bool has_plain = false;   ///< A pass came from `loss.backward()`.
    Array earlier_grad = {};  ///< What `grad()` held before.
    bool sent = false;        ///< It has been passed on, and freed.

    const std::shared_ptr<Node>& node() const { return TensorAccess::impl(tensor)->node; }
    Leaf& leaf() const { return *node()->leaf; }
    /// Makes `place` hold this rank's term of the sum. Usually the engine has put it there already.
    void write_local_grad(const Array& place) const;
    /// Ends the accumulation with this gradient, which may be undefined.
    void finalize_grad(const Array& gradient);
  };

  virtual void prepare() = 0;
  /// Called for every parameter, last first, as soon as this rank's gradient for it is complete.
  virtual void mark_ready(std::size_t index) = 0;
  /// Waits for the sums, divides them, and settles every parameter.
  virtual void finish() = 0;
  /// After an exception, when transfers may still be running.
  virtual void abandon() = 0;

  /// Collective. What to divide each parameter's sum by, or 0 if no rank has a gradient for it.
  std::vector<double> divisors() const;
  bool is_accumulating() const;

  const std::uint64_t tag_;
  std::vector<Parameter> parameters_;

 private:
  bool is_syncing() const { return no_sync_token.use_count() == 1; }
  void on_expected(Parameter& parameter);
  void begin_pass(std::optional<double> count);
  void advance();
  void end_pass();
  void abandon_pass();

  enum class Phase : std::uint8_t { Idle, Announcing, Arriving } phase_ = Phase::Idle;
  bool pass_began_ = false;
  bool syncing_ = false;
  std::size_t incomplete_ = 0;  ///< The parameters from here on have been passed on.
};

/// Every rank gets all of the averaged gradients.
std::unique_ptr<Reducer> make_bucket_reducer(nn::Module& module, const dist::ProcessGroup& world,
                                             const dist::DataParallelOptions& options);
/// Every rank gets its own shard of them.
std::unique_ptr<Reducer> make_sharded_reducer(nn::Module& module, const dist::ProcessGroup& world,
                                              const dist::DataParallelOptions& options);

}  // namespace lockstep::detail
