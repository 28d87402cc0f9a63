// Plain data parallelism: the engine computes gradients straight into buckets, and each bucket is
// all-reduced as soon as it is full.

#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/ddp/buckets.hpp>
#include <lockstep/distributed/ddp/reducer.hpp>

namespace lockstep::detail {
namespace {

class BucketReducer final : public Reducer {
 public:
  BucketReducer(nn::Module& module, const dist::ProcessGroup& group,
                const dist::DataParallelOptions& options)
      : Reducer(module, group, options),
        cap_mb_(options.bucket_cap_mb),
        hook_(options.comm_hook),
        in_a_bucket_(parameters_.size()) {}

 private:
  void prepare() override {
    next_ = 0;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const Leaf& leaf = parameters_[i].leaf();
      const bool was_moved = in_a_bucket_[i] && !leaf.destination.defined();
      if (leaf.requires_grad == in_a_bucket_[i] && !was_moved) continue;
      if (is_accumulating()) {
        fail(
            "[DistributedDataParallel] {} was frozen, unfrozen or moved during a no_sync "
            "accumulation; do that after a step",
            quote(parameters_[i].name));
      }
      return lay_out_buckets();
    }
  }

  void drop_buckets() {
    buckets_.clear();
    in_a_bucket_.assign(parameters_.size(), false);
    for (const Parameter& parameter : parameters_) parameter.leaf().destination = {};
  }

  void lay_out_buckets() {
    drop_buckets();
    std::vector<Tensor> tensors;
    tensors.reserve(parameters_.size());
    for (const Parameter& parameter : parameters_) tensors.push_back(parameter.tensor);
    buckets_ = make_buckets(tensors, cap_mb_, tag_);
    for (const Bucket& bucket : buckets_) {
      for (const auto& [index, view] : bucket.members) {
        in_a_bucket_[index] = true;
        parameters_[index].leaf().destination = view;
      }
    }
  }

  void mark_ready(std::size_t index) override {
    if (next_ == buckets_.size() || buckets_[next_].members.back().parameter != index) return;
    Bucket& bucket = buckets_[next_];
    for (const auto& [member, view] : bucket.members) parameters_[member].write_local_grad(view);
    bucket.sum = hook_ ? hook_({next_, wrap(bucket.flat)}, world) : start_all_reduce(bucket);
    ++next_;
  }

  dist::PendingSum start_all_reduce(Bucket& bucket) const {
    bucket.call.batch = current_training_batch(world.size());
    // After the last bucket there is nothing to overlap with, so this thread may as well do it.
    // If the bucket before has failed, this one must not meet some other call of the other ranks.
    const StartOptions options{.in_background = next_ + 1 < buckets_.size() && world.size() > 1,
                               .after = next_ > 0 ? &*buckets_[next_ - 1].sum->work : nullptr};
    return {GroupAccess::group(world).start_in_place(bucket.call, wrap(bucket.flat), options)};
  }

  void finish() override {
    for (Bucket& bucket : buckets_) bucket.receive_sum();
    const std::vector<double> divisor_of = divisors();
    for (const Bucket& bucket : buckets_) {
      bucket.divide(divisor_of);
      // A parameter that no rank used keeps no gradient, so the optimizer leaves it alone.
      for (const auto& [index, view] : bucket.members)
        parameters_[index].finalize_grad(divisor_of[index] > 0 ? view
                                                               : parameters_[index].earlier_grad);
    }
  }

  /// Transfers may still be writing to the buckets, so the next pass gets new ones.
  void abandon() override {
    for (const Bucket& bucket : buckets_) {
      if (bucket.sum && bucket.sum->work) GroupAccess::abandon(*bucket.sum->work);
    }
    drop_buckets();
  }

  double cap_mb_;
  dist::CommHook hook_;
  std::vector<bool> in_a_bucket_;
  std::vector<Bucket> buckets_;
  std::size_t next_ = 0;  // The bucket that goes next.
};

}  // namespace

std::unique_ptr<Reducer> make_bucket_reducer(nn::Module& module, const dist::ProcessGroup& world,
                                             const dist::DataParallelOptions& options) {
  return std::make_unique<BucketReducer>(module, world, options);
}

}  // namespace lockstep::detail
