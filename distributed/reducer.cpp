// One backward pass, as the reducer sees it:
//
//   1. The engine announces the parameters that the pass will reach. The others are unused on this
//      rank, and no bucket waits for them.
//   2. It computes gradients straight into the buckets. When the next bucket in line is complete,
//      its all-reduce starts, while the engine goes on. The order is always 0, 1, 2, ..., because
//      ranks may finish their gradients in different orders.
//   3. At the end the ranks add up their counts and who used which parameter, wait for the buckets,
//      and divide.
//
// Until step 3 a gradient is a sum over items, not a mean, because the loss is seeded with its
// count. Sums can be added across ranks and across no_sync passes; means cannot.

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/group.hpp>
#include <lockstep/distributed/reducer.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kOp = "DistributedDataParallel";

std::uint64_t version_of(const Tensor& tensor) { return array_of(kOp, tensor).storage().version(); }

Tensor wrap_if_defined(const Array& array) { return array.defined() ? wrap(array) : Tensor(); }

}  // namespace

Reducer::Reducer(nn::Module& module, dist::ProcessGroup world,
                 const dist::DataParallelOptions& options)
    : world_(std::move(world)), options_(options), tag_(GroupAccess::group(world_).next_tag()) {
  for (const auto& [name, tensor] : module.named_parameters()) {
    if (leaf_of(kOp, tensor).on_ready) {
      fail("[{}] {} already belongs to another wrapper; wrap a module once", kOp, quote(name));
    }
    parameters_.push_back({name, tensor, impl_of(kOp, tensor).node});
  }
  if (options.broadcast_buffers) {
    for (const Tensor& buffer : module.buffers()) buffers_.push_back({buffer, version_of(buffer)});
  }
  // Frozen parameters get hooks too, in case they are unfrozen later.
  for (const Parameter& parameter : parameters_) {
    parameter.leaf().on_expected = [this, &parameter] { on_expected(parameter); };
    parameter.leaf().on_ready = [this, &parameter] { on_ready(parameter); };
  }
  ModuleAccess::seal(module, seal_);
}

Reducer::~Reducer() {
  for (const Parameter& parameter : parameters_) {
    parameter.leaf().on_expected = nullptr;
    parameter.leaf().on_ready = nullptr;
    parameter.leaf().destination = {};
  }
}

void Reducer::backward(const Tensor& loss, double count) {
  // With no items the pass still runs, for any collectives in the model, but the parameters sit
  // it out: the mean of nothing is NaN, and 0 times NaN would spoil every rank's gradient.
  std::vector<Leaf*> resting;
  for (const Parameter& parameter : parameters_) {
    if (count == 0 && std::exchange(parameter.leaf().requires_grad, false)) {
      resting.push_back(&parameter.leaf());
    }
  }
  const auto wake = [&] {
    for (Leaf* leaf : resting) leaf->requires_grad = true;
  };
  try {
    next_count_ = count;
    if (count > 0 || (loss.defined() && loss.requires_grad())) {
      loss.backward(full(loss.shape(), count, {loss.dtype(), loss.device()}));
    }
    wake();
    if (next_count_) {  // No parameter was reached, but the other ranks expect this one.
      begin_pass();
      end_pass();
    }
  } catch (...) {
    wake();
    next_count_.reset();
    abandon_pass();
    throw;
  }
}

void Reducer::on_expected(const Parameter& parameter) {
  if (phase_ == Phase::Arriving) {
    fail("[{}] a backward inside a hook reached {} while the outer one was still running", kOp,
         quote(parameter.name));
  }
  if (phase_ == Phase::Idle) {
    on_failed_backward([this] { abandon_pass(); });
    at_end_of_backward([this] { end_pass(); });
    begin_pass();
  }
  if (parameter.bucket) ++buckets_[*parameter.bucket].gradients_to_come;
}

void Reducer::on_ready(const Parameter& parameter) {
  phase_ = Phase::Arriving;
  if (parameter.bucket) --buckets_[*parameter.bucket].gradients_to_come;
  if (syncing_) launch_ready_buckets();
}

void Reducer::begin_pass() {
  phase_ = Phase::Announcing;
  syncing_ = no_sync_token_.use_count() == 1;
  next_bucket_ = 0;
  const std::optional<double> count = std::exchange(next_count_, std::nullopt);
  open_window();
  window_->count += count.value_or(0);
  window_->has_plain = window_->has_plain || !count;
  if (window_->has_plain && window_->count > 0) {
    fail(
        "[{}] loss.backward() and backward(loss, count) were mixed in one no_sync accumulation, "
        "so its weight is unknown; use one of them",
        kOp);
  }
}

void Reducer::open_window() {
  bool cleared = false;
  for (Parameter& parameter : parameters_) {
    if (parameter.leaf().times_set != parameter.times_set && !parameter.leaf().grad.defined()) {
      cleared = true;
      parameter.earlier_grad = {};
    }
  }
  // zero_grad() in the middle of an accumulation starts it afresh.
  if (cleared) window_.reset();
  update_buckets();
  if (window_) return;

  window_.emplace();
  // Gradients that were not cleared are means already, and must stay apart from the sums to come.
  for (Parameter& parameter : parameters_) {
    if (!parameter.bucket || !parameter.leaf().grad.defined()) continue;
    parameter.earlier_grad = kernels::clone(array_of(kOp, parameter.leaf().grad));
    parameter.leaf().grad = {};
  }
}

/// Lays the buckets out anew if a parameter was frozen, unfrozen or moved.
void Reducer::update_buckets() {
  const auto changed = std::ranges::find_if(parameters_, [](const Parameter& parameter) {
    return parameter.leaf().requires_grad != parameter.bucket.has_value() ||
           (parameter.bucket && !parameter.leaf().destination.defined());
  });
  if (changed == parameters_.end()) return;
  if (window_) {
    fail(
        "[{}] {} was frozen, unfrozen or moved during a no_sync accumulation; do that after a step",
        kOp, quote(changed->name));
  }
  std::vector<Tensor> tensors;
  for (Parameter& parameter : parameters_) {
    tensors.push_back(parameter.tensor);
    parameter.bucket.reset();
    parameter.leaf().destination = {};
  }
  buckets_ = make_buckets(tensors, options_.bucket_cap_mb, tag_);
  for (std::size_t b = 0; b < buckets_.size(); ++b) {
    for (const auto& [index, view] : buckets_[b].members) {
      parameters_[index].bucket = b;
      parameters_[index].leaf().destination = view;
    }
  }
}

void Reducer::launch_ready_buckets() {
  for (; next_bucket_ < buckets_.size() && buckets_[next_bucket_].gradients_to_come == 0;
       ++next_bucket_) {
    Bucket& bucket = buckets_[next_bucket_];
    fill(bucket);
    bucket.call.batch = current_training_batch(world_.size());
    // After the last bucket there is nothing to overlap with, so this thread may as well do it.
    const StartOptions options{
        .in_background = next_bucket_ + 1 < buckets_.size() && world_.size() > 1,
        .after = next_bucket_ > 0 ? &*buckets_[next_bucket_ - 1].work : nullptr};
    bucket.work =
        GroupAccess::group(world_).start_in_place(bucket.call, wrap(bucket.flat), options);
  }
}

/// Makes the bucket hold this rank's contribution. Usually the engine has put it there already.
void Reducer::fill(const Bucket& bucket) {
  for (const auto& [index, view] : bucket.members) {
    const Parameter& parameter = parameters_[index];
    if (parameter.leaf().grad.defined()) {
      kernels::copy(array_of(kOp, parameter.leaf().grad), view);
    } else {
      kernels::fill(0, view);
    }
    if (!parameter.earlier_grad.defined()) continue;
    // Scaled up by this rank's weight, it comes out of the final division as it was.
    const Array scaled = kernels::clone(parameter.earlier_grad);
    kernels::update<functors::Mul>(scaled, Scalar(window_->weight()));
    kernels::update<functors::Add>(view, scaled);
  }
}

void Reducer::end_pass() {
  if (syncing_) {
    launch_ready_buckets();
    finish_exchange();
    window_.reset();
  }
  for (Parameter& parameter : parameters_) parameter.times_set = parameter.leaf().times_set;
  phase_ = Phase::Idle;
}

void Reducer::finish_exchange() {
  for (const Bucket& bucket : buckets_) bucket.work->wait();

  // One more sum, on the host: who used each parameter, who changed each buffer, and the weights.
  std::vector<double> tally;
  tally.reserve(parameters_.size() + buffers_.size() + 1);
  for (const Parameter& parameter : parameters_) {
    tally.push_back(parameter.leaf().grad.defined() || parameter.earlier_grad.defined() ? 1 : 0);
  }
  for (const auto& [buffer, version] : buffers_)
    tally.push_back(version_of(buffer) != version ? 1 : 0);
  tally.push_back(window_->weight());
  const Tensor sums = tensor(tally);
  Call call(Call::Kind::AllReduce, array_of(kOp, sums), "the counts at the end of backward");
  call.tag = tag_;
  tally = GroupAccess::group(world_).start_in_place(call, sums).wait().to_vector<double>();

  const double total_weight = tally.back();
  for (Bucket& bucket : buckets_) {
    bucket.work.reset();
    if (total_weight > 0) kernels::update<functors::Div>(bucket.flat, Scalar(total_weight));
    for (const auto& [index, view] : bucket.members) {
      // A parameter that no rank used keeps no gradient, so the optimizer leaves it alone.
      const Array earlier = std::exchange(parameters_[index].earlier_grad, {});
      const bool used = total_weight > 0 && tally[index] > 0;
      parameters_[index].leaf().grad = wrap_if_defined(used ? view : earlier);
    }
  }
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (tally[parameters_.size() + i] > 0) world_.broadcast(buffers_[i].tensor, 0);
    buffers_[i].synced_version = version_of(buffers_[i].tensor);
  }
}

/// After an exception: back to the gradients from before the window. Transfers may still be
/// writing to the buckets, so those are left to them, and the next pass gets new ones.
void Reducer::abandon_pass() {
  if (phase_ == Phase::Idle) return;
  for (const Bucket& bucket : buckets_) {
    if (bucket.work) GroupAccess::abandon(*bucket.work);
  }
  for (Parameter& parameter : parameters_) {
    if (parameter.bucket) parameter.leaf().grad = wrap_if_defined(parameter.earlier_grad);
    parameter.earlier_grad = {};
    parameter.bucket.reset();
    parameter.leaf().destination = {};
  }
  buckets_.clear();
  window_.reset();
  phase_ = Phase::Idle;
}

}  // namespace lockstep::detail
