// The solution of exercise 6: buckets that overlap with backward

#include "exercise.hpp"

using namespace course;

/// While this object lives, each backward pass averages the gradients of `parameters` over the
/// ranks. It sends them in buckets of at least `bucket_bytes`, which travel while backward goes on.
/// Every parameter gets a gradient in every pass.
class BucketedDdp {
 public:
  BucketedDdp(const std::vector<Tensor>& parameters, const ProcessGroup& world,
              std::int64_t bucket_bytes)
      : world_(world) {
    std::int64_t bytes = 0;
    for (const Tensor& parameter : std::vector(parameters.rbegin(), parameters.rend())) {
      if (buckets_.empty() || bytes >= bucket_bytes) {
        buckets_.emplace_back();
        bytes = 0;
      }
      buckets_.back().parameters.push_back(parameter);
      bytes += 4 * parameter.numel();
      hooks_.push_back(parameter.register_post_accumulate_grad_hook(
          [this, index = buckets_.size() - 1](const Tensor&) { on_ready(index); }));
    }
  }

  ~BucketedDdp() {
    for (HookHandle& hook : hooks_) hook.remove();
  }

 private:
  struct Bucket {
    bool is_full() const { return ready == parameters.size(); }

    std::vector<Tensor> parameters;
    std::size_t ready = 0;  // The number of gradients that this backward pass has finished.
    Work work;
  };

  void on_ready(std::size_t index) {
    if (!in_backward_) at_end_of_backward([this] { finish(); });
    in_backward_ = true;
    ++buckets_[index].ready;
    // The buckets start in their own order, which is the same on every rank.
    while (next_ < buckets_.size() && buckets_[next_].is_full()) launch(buckets_[next_++]);
  }

  void launch(Bucket& bucket) {
    bucket.work = world_.all_reduce_async(pack(gradients_of(bucket.parameters)), ReduceOp::Avg);
  }

  void finish() {
    for (Bucket& bucket : buckets_) {
      unpack(bucket.work.wait(), gradients_of(bucket.parameters));
      bucket.ready = 0;
    }
    next_ = 0;
    in_backward_ = false;
  }

  ProcessGroup world_;
  std::vector<Bucket> buckets_;
  std::vector<HookHandle> hooks_;
  std::size_t next_ = 0;  // The first bucket that has not been started.
  bool in_backward_ = false;
};

int main(int argc, char** argv) { return run_checks(checks::buckets<BucketedDdp>(), argc, argv); }
