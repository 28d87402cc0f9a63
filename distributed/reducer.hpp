#pragma once

#include <lockstep/distributed/buckets.hpp>
#include <lockstep/distributed/data_parallel.hpp>

namespace lockstep::detail {

/// Averages a module's gradients over the ranks, from inside backward. reducer.cpp explains how.
class Reducer {
 public:
  Reducer(nn::Module& module, dist::ProcessGroup world, const dist::DataParallelOptions& options);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  void backward(const Tensor& loss, double count);
  /// Passes exchange nothing for as long as anyone holds the result.
  std::shared_ptr<void> hold_sync() { return no_sync_token_; }

 private:
  struct Parameter {
    std::string name;
    Tensor tensor;
    std::shared_ptr<Node> node;
    std::optional<std::size_t> bucket = {};  ///< Empty while it is frozen.
    Array earlier_grad = {};                 ///< What `grad()` held when the window opened.
    std::uint64_t times_set = 0;             ///< The leaf's, at the end of the last pass.

    Leaf& leaf() const { return *node->leaf; }
  };

  struct Buffer {
    Tensor tensor;
    std::uint64_t synced_version;
  };

  /// The backward passes since the last exchange.
  struct Window {
    double count = 0;        ///< This rank's items, from `backward(loss, count)`.
    bool has_plain = false;  ///< A pass came from `loss.backward()`.

    double weight() const { return has_plain ? 1 : count; }
  };

  void on_expected(const Parameter& parameter);
  void on_ready(const Parameter& parameter);
  void begin_pass();
  void end_pass();
  void abandon_pass();

  void update_buckets();
  void open_window();
  void launch_ready_buckets();
  void fill(const Bucket& bucket);
  void finish_exchange();

  dist::ProcessGroup world_;
  dist::DataParallelOptions options_;
  std::uint64_t tag_;
  std::vector<Parameter> parameters_;
  std::vector<Buffer> buffers_;
  std::vector<Bucket> buckets_;
  std::shared_ptr<void> seal_ = std::make_shared<char>();
  std::shared_ptr<void> no_sync_token_ = std::make_shared<char>();

  std::optional<Window> window_;
  std::optional<double> next_count_;  ///< Left by `backward` for the pass that it starts.
  enum class Phase : std::uint8_t { Idle, Announcing, Arriving } phase_ = Phase::Idle;
  bool syncing_ = false;
  std::size_t next_bucket_ = 0;
};

}  // namespace lockstep::detail
