#pragma once

#include <lockstep/distributed/buckets.hpp>
#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/drift_check.hpp>

namespace lockstep::detail {

/// Averages a module's gradients over the ranks, from inside backward. reducer.cpp explains how.
class Reducer {
 public:
  Reducer(nn::Module& module, dist::ProcessGroup world, const dist::DataParallelOptions& options);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  void backward(const Tensor& loss, double count);
  /// Whether the next pass is the only one of its step.
  bool is_between_steps() const;
  const dist::ProcessGroup& world() const { return world_; }
  const DriftCheck& drift_check() const { return *drift_check_; }
  /// Passes exchange nothing for as long as anyone holds the result.
  std::shared_ptr<void> hold_sync() { return no_sync_token_; }

 private:
  /// What has gone into a gradient since it was last exchanged or cleared.
  struct Accumulation {
    double items = 0;         ///< From `backward(loss, count)`.
    bool has_plain = false;   ///< A pass came from `loss.backward()`.
    Array earlier_grad = {};  ///< What `grad()` held before.

    double weight() const { return has_plain ? 1 : items; }
  };

  struct Parameter {
    std::string name;
    Tensor tensor;
    std::shared_ptr<Node> node;
    std::optional<std::size_t> bucket = {};  ///< Empty while it is frozen.
    Accumulation accumulation = {};

    Leaf& leaf() const { return *node->leaf; }
    /// Ends the accumulation with this gradient, which may be undefined.
    void settle(const Array& gradient);
  };

  struct Buffer {
    Tensor tensor;
    std::uint64_t synced_version;
  };

  void on_expected(const Parameter& parameter);
  void on_ready(const Parameter& parameter);
  void begin_pass(std::optional<double> count);
  void end_pass();
  void abandon_pass();

  void update_buckets();
  void launch_ready_buckets();
  void fill(const Bucket& bucket);
  void finish_exchange();
  std::vector<double> sum_over_ranks(const std::vector<double>& numbers);
  void share_changed_buffers();

  dist::ProcessGroup world_;
  dist::DataParallelOptions options_;
  std::uint64_t tag_;
  std::shared_ptr<DriftCheck> drift_check_;
  std::vector<Parameter> parameters_;
  std::vector<Buffer> buffers_;
  std::vector<Bucket> buckets_;
  std::shared_ptr<void> seal_ = std::make_shared<char>();
  std::shared_ptr<void> no_sync_token_ = std::make_shared<char>();

  std::int64_t passes_ = 0;
  enum class Phase : std::uint8_t { Idle, Announcing, Arriving } phase_ = Phase::Idle;
  bool syncing_ = false;
  std::size_t next_bucket_ = 0;
};

}  // namespace lockstep::detail
