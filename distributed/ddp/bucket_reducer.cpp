// Sums the gradients over the ranks, in buckets.
//
// Each all-reduce has a fixed cost, so one for every parameter would be slow. A single one for the
// whole model could not start until backward had ended. So the gradients are packed into a few flat
// buffers, the buckets. Each is all-reduced once it is full and all those before it have started:
//
//   parameters    w1  b1  w2  b2  w3  b3        backward finishes them from right to left
//   buckets       |---- 1 -----|  |- 0 -|       so bucket 0 holds the last ones, and goes first
//
// Backward goes on meanwhile, if the rank has a GPU, a network or a spare core to do the sum.
// A parameter's `grad` is a view of its bucket, so usually nothing has to be copied in or out.

#include <algorithm>

#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/ddp/reducer.hpp>

namespace lockstep::detail {
namespace {

constexpr double kBytesPerMb = 1 << 20;
constexpr double kFirstBucketMb = 1;  // The first bucket is small, so that it can start early.

/// Rounds a size up, so that the next gradient starts on a cache line, as vector loads prefer.
std::int64_t padded(std::int64_t elements) { return (elements + 15) / 16 * 16; }

struct Bucket {
  struct Member {
    std::size_t parameter;  ///< The parameter's index in the model.
    Array view;             ///< Its part of `flat`, in its own shape.
  };

  std::vector<Member> members;  ///< From the last parameter to the first.
  std::int64_t length = 0;
  Array flat;
  CollectiveDesc all_reduce;            ///< What the ranks compare before they sum the bucket.
  std::optional<dist::PendingSum> sum;  ///< Set while the all-reduce is under way.
};

class BucketReducer final : public Reducer {
 public:
  BucketReducer(nn::Module& module, const dist::ProcessGroup& group,
                const dist::DataParallelOptions& options)
      : Reducer(module, group),
        cap_mb_(options.bucket_cap_mb),
        comm_hook_(options.comm_hook),
        in_a_bucket_(parameters_.size()) {}

 private:
  // Step 1: the start of a pass.

  /// Builds the buckets in the first pass, and again if a parameter was frozen, unfrozen or moved.
  void prepare() override {
    next_bucket_ = 0;
    // If the program has kept an old gradient, that keeps its memory, and we get new buckets.
    if (std::ranges::any_of(parameters_, &Parameter::is_old_grad_kept) && !is_accumulating())
      drop_buckets();
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const Leaf& leaf = parameters_[i].leaf();
      // Moving a parameter to another device or dtype clears its destination.
      const bool was_moved = in_a_bucket_[i] && !leaf.destination.defined();
      if (leaf.requires_grad == in_a_bucket_[i] && !was_moved) continue;
      if (is_accumulating()) {
        fail(
            "[{}] {} was frozen, unfrozen or moved during a no_sync accumulation; do that after a "
            "step",
            kDdp, quote(parameters_[i].name));
      }
      drop_buckets();
      return allocate_buckets(assign_buckets());
    }
  }

  /// Fills buckets with the trainable parameters, last first. The layout depends only on the model
  /// and never on timing, so it is the same on every rank and in every run. Returns a hash of it.
  std::uint64_t assign_buckets() {
    std::uint64_t layout = mix(0, tag_);
    for (std::size_t i = parameters_.size(); i-- > 0;) {
      const Tensor& parameter = parameters_[i].tensor;
      if (!parameter.requires_grad()) continue;
      if (buckets_.empty() || !last_bucket_takes(parameter)) buckets_.emplace_back();
      buckets_.back().members.push_back({i, {}});
      buckets_.back().length += padded(parameter.numel());
      in_a_bucket_[i] = true;
      layout = mix(layout, i);
    }
    return layout;
  }

  /// A bucket has one dtype and one device. It takes parameters until it has reached the cap.
  bool last_bucket_takes(const Tensor& parameter) const {
    const Tensor& first = parameters_[buckets_.back().members[0].parameter].tensor;
    const double cap_mb = buckets_.size() == 1 ? std::min(cap_mb_, kFirstBucketMb) : cap_mb_;
    const auto bytes = static_cast<double>(buckets_.back().length * element_size(first.dtype()));
    return first.dtype() == parameter.dtype() && first.device() == parameter.device() &&
           bytes < cap_mb * kBytesPerMb;
  }

  /// Gives each bucket its memory, and tells the engine to write the gradients there.
  void allocate_buckets(std::uint64_t layout) {
    for (std::size_t b = 0; b < buckets_.size(); ++b) {
      Bucket& bucket = buckets_[b];
      const Tensor& first = parameters_[bucket.members[0].parameter].tensor;
      bucket.flat = kernels::full({bucket.length}, 0, first.dtype(), first.device());
      for (std::int64_t start = 0; auto& [index, view] : bucket.members) {
        const Tensor& parameter = parameters_[index].tensor;
        view = kernels::reshape(bucket.flat.slice(0, start, parameter.numel()), parameter.shape());
        parameters_[index].leaf().destination = view;
        start += padded(parameter.numel());
      }
      bucket.all_reduce = CollectiveDesc(CollectiveDesc::Kind::AllReduce, bucket.flat,
                                         message("gradient bucket {} of model {} (layout {:08x})",
                                                 b, tag_, static_cast<std::uint32_t>(layout)));
      bucket.all_reduce.tag = mix(layout, b);  // Two buckets of one size must not be mixed up.
    }
  }

  // Step 2: gradients arrive.

  /// Parameters come in the order of the buckets, so a bucket is full when its last member comes.
  void mark_ready(std::size_t index) override {
    if (next_bucket_ == buckets_.size()) return;
    Bucket& bucket = buckets_[next_bucket_];
    if (bucket.members.back().parameter != index) return;
    for (const auto& [member, view] : bucket.members) parameters_[member].write_local_grad(view);
    bucket.sum = comm_hook_ ? comm_hook_({next_bucket_, wrap(bucket.flat)}, world)
                            : dist::PendingSum{start_all_reduce(bucket)};
    ++next_bucket_;
  }

  /// Starts summing the bucket in place. collectives/group_impl.cpp goes on from here.
  dist::Work start_all_reduce(Bucket& bucket) const {
    // The ranks also check that they are working on the same global batch.
    bucket.all_reduce.batch = current_training_batch(world.size());
    const StartOptions options{
        // The last bucket has no computation left to overlap with, so this thread sums it itself.
        .in_background = next_bucket_ + 1 < buckets_.size() && world.size() > 1,
        // If the previous bucket has failed, the ranks are out of step, and this one must not
        // start.
        .after = next_bucket_ > 0 ? &*buckets_[next_bucket_ - 1].sum->work : nullptr};
    return GroupAccess::group(world).start_in_place(bucket.all_reduce, wrap(bucket.flat), options);
  }

  // Step 3: the end of the pass.

  void finish() override {
    for (Bucket& bucket : buckets_) wait_for_sum(bucket);
    const std::vector<double> divisor_of = divisors();
    for (const Bucket& bucket : buckets_) {
      // Usually all members have one divisor, and one kernel divides the whole bucket.
      const double first = divisor_of[bucket.members[0].parameter];
      const bool all_equal = std::ranges::all_of(bucket.members, [&](const auto& member) {
        return divisor_of[member.parameter] == first;
      });
      if (all_equal) divide(bucket.flat, first);
      for (const auto& [index, view] : bucket.members) {
        if (!all_equal) divide(view, divisor_of[index]);
        // A parameter that no rank has used gets no gradient, so the optimizer skips it, as it
        // would on one rank.
        Parameter& parameter = parameters_[index];
        parameter.finalize_grad(divisor_of[index] > 0 ? view : parameter.earlier_grad);
      }
    }
  }

  /// Waits until the bucket holds the sum over the ranks.
  void wait_for_sum(Bucket& bucket) const {
    const dist::PendingSum& sum = *bucket.sum;
    const Tensor result = sum.work ? sum.work->wait() : wrap(bucket.flat);
    if (comm_hook_) {  // A hook may have summed a copy, such as a compressed one.
      const Tensor total = sum.decode ? sum.decode(result) : result;
      if (!total.defined() || total.shape() != bucket.flat.shape()) {
        fail("[{}] the comm_hook gave {} for a bucket of shape {}", kDdp,
             total.defined() ? "shape " + to_string(total.shape()) : "nothing",
             bucket.flat.shape());
      }
      kernels::copy(array_of("comm_hook", total), bucket.flat);
    }
    bucket.sum.reset();
  }

  /// All-reduces may still be writing to the buckets, so the next pass gets new ones.
  void abandon() override {
    for (const Bucket& bucket : buckets_) {
      if (bucket.sum && bucket.sum->work) GroupAccess::abandon(*bucket.sum->work);
    }
    drop_buckets();
  }

  void drop_buckets() {
    buckets_.clear();
    in_a_bucket_.assign(parameters_.size(), false);
    for (Parameter& parameter : parameters_) {
      parameter.leaf().destination = {};
      parameter.loan = std::make_shared<char>();
    }
  }

  double cap_mb_;
  dist::CommHook comm_hook_;
  std::vector<bool> in_a_bucket_;  ///< One flag for each parameter.
  std::vector<Bucket> buckets_;
  std::size_t next_bucket_ = 0;
};

}  // namespace

std::unique_ptr<Reducer> make_bucket_reducer(nn::Module& module, const dist::ProcessGroup& world,
                                             const dist::DataParallelOptions& options) {
  return std::make_unique<BucketReducer>(module, world, options);
}

}  // namespace lockstep::detail
