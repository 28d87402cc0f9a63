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

#include <ranges>
#include <utility>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/recording.hpp>
#include <lockstep/distributed/group.hpp>
#include <lockstep/distributed/reducer.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kOp = "DistributedDataParallel";

std::uint64_t version_of(const Tensor& tensor) { return array_of(kOp, tensor).storage().version(); }

[[noreturn]] void refuse_mixed_forms(const char* where) {
  fail("[{}] loss.backward() and backward(loss, count) were mixed {}; use one of them", kOp, where);
}

}  // namespace

void Reducer::Parameter::settle(const Array& gradient) {
  leaf().grad = gradient.defined() ? wrap(gradient) : Tensor();
  leaf().awaits_exchange = false;
  accumulation = {};
}

Reducer::Reducer(nn::Module& module, dist::ProcessGroup world,
                 const dist::DataParallelOptions& options)
    : world_(std::move(world)),
      options_(options),
      tag_(GroupAccess::group(world_).next_tag()),
      drift_check_(
          DriftCheck::create(module.named_parameters(), world_, options.drift_check_every)) {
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
    parameter.leaf().awaits_exchange = false;
    parameter.leaf().destination = {};
  }
}

void Reducer::backward(const Tensor& loss, double count) {
  const std::int64_t passes_before = passes_;
  if (loss.defined() && loss.requires_grad()) {
    // The count goes with the pass, since the loss may depend on other wrappers' modules too.
    run_backward(node_of(impl_of(kOp, loss)),
                 kernels::full(loss.shape(), count, loss.dtype(), loss.device()), {.count = count});
  } else if (count > 0) {
    loss.backward();  // Throws, and says why.
  }
  if (passes_ != passes_before) return;
  try {  // No parameter was reached, but the other ranks expect this one.
    begin_pass(count);
    end_pass();
  } catch (...) {
    abandon_pass();
    throw;
  }
}

bool Reducer::is_between_steps() const {
  return no_sync_token_.use_count() == 1 &&
         std::ranges::none_of(parameters_, [](const auto& p) { return p.leaf().awaits_exchange; });
}

void Reducer::on_expected(const Parameter& parameter) {
  if (phase_ == Phase::Arriving) {
    fail("[{}] a backward inside a hook reached {} while the outer one was still running", kOp,
         quote(parameter.name));
  }
  if (phase_ == Phase::Idle) {
    on_failed_backward([this] { abandon_pass(); });
    at_end_of_backward([this] { end_pass(); });
    begin_pass(running_pass().count);
  }
  if (parameter.bucket) ++buckets_[*parameter.bucket].gradients_to_come;
}

void Reducer::on_ready(const Parameter& parameter) {
  phase_ = Phase::Arriving;
  if (parameter.bucket) --buckets_[*parameter.bucket].gradients_to_come;
  if (syncing_) launch_ready_buckets();
}

void Reducer::begin_pass(std::optional<double> count) {
  ++passes_;
  phase_ = Phase::Announcing;
  syncing_ = no_sync_token_.use_count() == 1;
  next_bucket_ = 0;
  update_buckets();
  for (Parameter& parameter : parameters_) {
    if (!parameter.bucket) continue;
    note_gradient_use(parameter.node);
    Leaf& leaf = parameter.leaf();
    Accumulation& accumulation = parameter.accumulation;
    if (!std::exchange(leaf.awaits_exchange, true)) {
      // A gradient that was not cleared is a mean already, and must stay apart from the sums.
      accumulation = {};
      if (leaf.grad.defined()) accumulation.earlier_grad = kernels::clone(array_of(kOp, leaf.grad));
      leaf.grad = {};
    }
    accumulation.items += count.value_or(0);
    accumulation.has_plain = accumulation.has_plain || !count;
    if (accumulation.has_plain && accumulation.items > 0) refuse_mixed_forms("in one accumulation");
    // The mean of nothing is NaN, and 0 times NaN would spoil every rank's gradient.
    leaf.sits_out = count == 0;
  }
}

/// Lays the buckets out anew if a parameter was frozen, unfrozen or moved.
void Reducer::update_buckets() {
  const auto changed = std::ranges::find_if(parameters_, [](const Parameter& parameter) {
    return parameter.leaf().requires_grad != parameter.bucket.has_value() ||
           (parameter.bucket && !parameter.leaf().destination.defined());
  });
  if (changed == parameters_.end()) return;
  if (std::ranges::any_of(parameters_, [](const auto& p) { return p.leaf().awaits_exchange; })) {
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
    const Accumulation& accumulation = parameter.accumulation;
    if (!accumulation.earlier_grad.defined()) continue;
    // Scaled up by this rank's weight, it comes out of the final division as it was.
    const Array scaled = kernels::clone(accumulation.earlier_grad);
    kernels::update<functors::Mul>(scaled, Scalar(accumulation.weight()));
    kernels::update<functors::Add>(view, scaled);
  }
}

void Reducer::end_pass() {
  if (syncing_) {
    launch_ready_buckets();
    finish_exchange();
    share_changed_buffers();
    drift_check_->count_step();
  }
  for (const Parameter& parameter : parameters_) parameter.leaf().sits_out = false;
  phase_ = Phase::Idle;
}

std::vector<double> Reducer::sum_over_ranks(const std::vector<double>& numbers) {
  const Recording::Pause same_at_every_replay;
  const Tensor sums = tensor(numbers);
  Call call(Call::Kind::AllReduce, array_of(kOp, sums), "the counts at the end of backward");
  call.tag = tag_;
  return GroupAccess::group(world_).start_in_place(call, sums).wait().to_vector<double>();
}

void Reducer::finish_exchange() {
  for (const Bucket& bucket : buckets_) bucket.work->wait();

  enum Column : std::uint8_t { kItems, kPlainRanks, kUsers, kColumns };
  std::vector<double> tally;
  for (const Parameter& parameter : parameters_) {
    const auto& [items, has_plain, earlier_grad] = parameter.accumulation;
    const bool used = parameter.leaf().grad.defined() || earlier_grad.defined();
    tally.insert(tally.end(), {items, has_plain ? 1.0 : 0.0, used ? 1.0 : 0.0});
  }
  tally = sum_over_ranks(tally);
  const auto weight_of = [&](const Bucket::Member& member) {
    const double* row = &tally[member.parameter * kColumns];
    if (row[kItems] > 0 && row[kPlainRanks] > 0) refuse_mixed_forms("among the ranks");
    return row[kItems] + row[kPlainRanks];
  };

  for (Bucket& bucket : buckets_) {
    // Weights differ only where some gradients were cleared part-way through an accumulation.
    const auto [least, most] =
        std::ranges::minmax(bucket.members | std::views::transform(weight_of));
    if (least == most && most > 0) kernels::update<functors::Div>(bucket.flat, Scalar(most));
    for (const Bucket::Member& member : bucket.members) {
      const double weight = weight_of(member);
      if (least != most && weight > 0) kernels::update<functors::Div>(member.view, Scalar(weight));
      // A parameter that no rank used keeps no gradient, so the optimizer leaves it alone.
      const bool used = weight > 0 && tally[member.parameter * kColumns + kUsers] > 0;
      Parameter& parameter = parameters_[member.parameter];
      parameter.settle(used ? member.view : parameter.accumulation.earlier_grad);
    }
    bucket.work.reset();
  }
}

/// Buffers that no rank has changed are left alone, so a graph that saved one stays valid.
void Reducer::share_changed_buffers() {
  if (buffers_.empty()) return;
  std::vector<double> changed;
  changed.reserve(buffers_.size());
  for (const auto& [buffer, version] : buffers_)
    changed.push_back(version_of(buffer) != version ? 1 : 0);
  changed = sum_over_ranks(changed);
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (changed[i] > 0) world_.broadcast(buffers_[i].tensor, 0);
    buffers_[i].synced_version = version_of(buffers_[i].tensor);
  }
}

/// After an exception: back to the gradients from before the accumulation. Transfers may still be
/// writing to the buckets, so those are left to them, and the next pass gets new ones.
void Reducer::abandon_pass() {
  if (phase_ == Phase::Idle) return;
  for (const Bucket& bucket : buckets_) {
    if (bucket.work) GroupAccess::abandon(*bucket.work);
  }
  for (Parameter& parameter : parameters_) {
    if (parameter.leaf().awaits_exchange) parameter.settle(parameter.accumulation.earlier_grad);
    parameter.leaf().sits_out = false;
    parameter.bucket.reset();
    parameter.leaf().destination = {};
  }
  buckets_.clear();
  phase_ = Phase::Idle;
}

}  // namespace lockstep::detail
