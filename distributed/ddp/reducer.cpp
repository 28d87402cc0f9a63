// The reducer follows one backward pass, through the engine's three calls:
//
//   1. on_expected   The engine names the parameters that the pass will reach. The others are
//                    unused on this rank, so nothing waits for them.
//   2. on_ready      A parameter's gradient is complete. The reducer launches the sums over the
//                    ranks while the engine goes on, always from the last parameter to the first.
//   3. end_pass      The reducer waits for the sums, and divides each by the ranks' total count.
//
// Under `no_sync`, a pass only adds to this rank's gradients, and sends nothing. An accumulation is
// any number of such passes, and the ordinary pass that ends them.
//
// Until step 3, a gradient is a sum over items and not a mean, because the loss was seeded with its
// count. Sums can simply be added, across ranks and across no_sync passes. Means cannot.
//
// This file decides when a gradient may go and what to divide it by. bucket_reducer.cpp sends it.

#include <algorithm>
#include <utility>

#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/ddp/batch_check.hpp>
#include <lockstep/distributed/ddp/loss_tally.hpp>
#include <lockstep/distributed/ddp/weighted_backward.hpp>

namespace lockstep::detail {
namespace {

thread_local std::vector<std::weak_ptr<const Reducer*>> made_reducers;

[[noreturn]] void refuse_mixed_forms(const char* where) {
  fail("[{}] loss.backward() and backward(loss, count) were mixed {}; use one of them", kDdp,
       where);
}

}  // namespace

Reducer::Reducer(nn::Module& module, const dist::ProcessGroup& group)
    : world(group), tag_(GroupAccess::group(group).next_tag()) {
  for (const NamedTensor& named : module.named_parameters()) {
    if (!leaf_of(kDdp, named.second).is_local) parameters_.emplace_back(*this, named);
  }
  // Frozen parameters are observed too, in case they are unfrozen later.
  for (Parameter& parameter : parameters_) parameter.leaf().observer = &parameter;
  std::erase_if(made_reducers, [](const auto& made) { return made.expired(); });
  made_reducers.emplace_back(self_);
}

Reducer::~Reducer() {
  for (const Parameter& parameter : parameters_) {
    parameter.leaf().observer = nullptr;
    parameter.leaf().destination = {};
  }
}

bool Reducer::spans(const dist::ProcessGroup& group) const {
  return std::ranges::is_permutation(GroupAccess::group(world).control().members.job_ranks,
                                     GroupAccess::group(group).control().members.job_ranks);
}

bool Reducer::any_spans(const dist::ProcessGroup& group) {
  return std::ranges::any_of(made_reducers, [&](const auto& made) {
    const auto reducer = made.lock();
    return reducer && (*reducer)->spans(group);
  });
}

// Step 1: the start of a pass.

void Reducer::on_expected(Parameter& parameter, const PassStart& pass) {
  if (phase_ == Phase::Receiving) {
    fail("[{}] a backward inside a hook reached {} while the outer one was still running", kDdp,
         quote(parameter.name));
  }
  if (phase_ == Phase::Idle) {  // This is the first of our parameters that the pass names.
    on_failed_backward([this] { abandon_pass(); });
    at_end_of_backward([this] { end_pass(); });
    // The pass's policy holds its count. A plain `loss.backward()` gets its policy here.
    begin_pass(WeightedBackward::join(pass, *this).count());
  }
  parameter.is_pending = true;
}

/// `count` is empty if the pass comes from a plain `loss.backward()`.
void Reducer::begin_pass(const std::optional<Count>& count) {
  ++passes_;
  phase_ = Phase::Expecting;
  syncing_ = is_syncing();
  unlaunched_ = parameters_.size();
  prepare();
  for (Parameter& parameter : parameters_) {
    const Leaf& leaf = parameter.leaf();
    if (!leaf.requires_grad) continue;
    if (!parameter.is_partial) {
      read_gpu_count();  // This and `add_gpu_count` matter only if a count stays on the GPU.
      // An accumulation starts. If the old gradient was not cleared, it is set aside, because it is
      // already a mean and the new ones are sums.
      Array earlier = leaf.grad.defined() ? kernels::clone(array_of(kDdp, leaf.grad)) : Array{};
      parameter.finalize_grad({});  // This clears `grad` and the counts.
      parameter.earlier_grad = std::move(earlier);
      parameter.is_partial = true;
    }
    // The items count even if this pass does not use the parameter. Their gradient is then 0.
    parameter.items += count ? count->on_host : 0;
    parameter.has_plain = parameter.has_plain || !count;
    if (parameter.has_plain && parameter.items > 0) refuse_mixed_forms("in one accumulation");
  }
  if (count) add_gpu_count(*count);
}

// Step 2: gradients arrive.

void Reducer::on_ready(Parameter& parameter) {
  phase_ = Phase::Receiving;
  parameter.is_pending = false;
  parameter.label_grad();
  launch_ready_parameters();
}

/// Ranks may finish their gradients in different orders, but they must start their collectives in
/// the same order. So a parameter is launched only after all those that come later in the model.
/// That is about the order in which backward finishes them, so it seldom has to wait. An unused
/// parameter is never pending, so it is launched as soon as its turn comes.
void Reducer::launch_ready_parameters() {
  while (syncing_ && unlaunched_ > 0 && !parameters_[unlaunched_ - 1].is_pending) {
    Parameter& parameter = parameters_[--unlaunched_];
    parameter.is_used = parameter.leaf().grad.defined() || parameter.earlier_grad.defined();
    mark_ready(unlaunched_);  // The subclass, in bucket_reducer.cpp, sends it.
  }
}

void Reducer::Parameter::write_local_grad(const Array& out) const {
  if (leaf().grad.defined()) {
    kernels::copy(array_of(kDdp, leaf().grad), out);
  } else {
    kernels::fill(0, out);  // This rank has not used the parameter, but another rank may have.
  }
  if (!earlier_grad.defined()) return;
  // The old gradient is already a mean. It is multiplied by this rank's count, so that summing over
  // the ranks and dividing by the total count restores it.
  const Array scaled = kernels::clone(earlier_grad);
  kernels::update<functors::Mul>(scaled, Scalar(has_plain ? 1 : items));
  kernels::update<functors::Add>(out, scaled);
}

// Step 3: the end of the pass.

void Reducer::end_pass() {
  launch_ready_parameters();
  if (syncing_) {
    finish();
    gpu_count_.clear();
    after_reduction();
  }
  phase_ = Phase::Idle;
}

std::vector<double> Reducer::divisors() {
  // One small all-reduce adds up three numbers for each parameter: its items, the ranks that gave
  // no count, and the ranks that used it.
  enum Column : std::uint8_t { kItems, kPlainRanks, kUsers, kColumns };
  std::vector<double> table;
  table.reserve(kColumns * parameters_.size() + 1);
  std::uint64_t tag = tag_;  // The tags differ if the ranks have frozen different parameters.
  for (const Parameter& p : parameters_) {
    table.insert(table.end(), {p.items, p.has_plain ? 1.0 : 0.0, p.is_used ? 1.0 : 0.0});
    tag = mix(tag, p.is_partial ? 1 : 0);
  }
  table.push_back(gpu_count_.is_empty() ? 0 : 1);
  table = sum_counts_and_check_batches(std::move(table), tag, slices_batch, world);
  if (table.back() > 0) gpu_count_.all_reduce(world);  // Some rank has left a count on its GPU.
  table.pop_back();

  std::vector<double> result;
  result.reserve(parameters_.size());
  for (auto row = table.begin(); row != table.end(); row += kColumns) {
    if (row[kItems] > 0 && row[kPlainRanks] > 0) refuse_mixed_forms("among the ranks");
    // Without counts, all ranks have the same weight.
    const double divisor = row[kItems] > 0 ? row[kItems] : row[kPlainRanks];
    result.push_back(row[kUsers] > 0 ? divisor : 0);  // 0 means that no rank has used it.
  }
  return result;
}

void Reducer::divide(const Array& values, double divisor, int so_far) const {
  if (divisor == 0) return;
  if (!gpu_count_.is_empty()) return gpu_count_.divide(values, divisor, so_far);
  divisor /= so_far;
  // Multiplying is faster than dividing, and for a power of two it gives the same bits.
  if (int exponent = 0; std::frexp(divisor, &exponent) != 0.5)
    return kernels::update<functors::Div>(values, Scalar(divisor));
  if (divisor != 1) kernels::update<functors::Mul>(values, Scalar(1 / divisor));
}

void Reducer::Parameter::finalize_grad(const Array& gradient) {
  Tensor& grad = leaf().grad;
  if (!grad.defined() || !array_of(kDdp, grad).is_same_view(gradient))
    grad = gradient.defined() ? wrap(gradient) : Tensor();
  label_grad();
  is_partial = has_plain = false;
  items = 0;
  earlier_grad = {};
}

// The less usual ways through a pass.

void Reducer::run_empty_pass(const std::optional<Count>& count) {
  try {
    begin_pass(count);
    end_pass();
  } catch (...) {
    abandon_pass();
    throw;
  }
}

/// After an exception, this restores the gradients from before the accumulation.
void Reducer::abandon_pass() {
  if (std::exchange(phase_, Phase::Idle) == Phase::Idle) return;
  abandon();
  gpu_count_.clear();
  for (Parameter& parameter : parameters_) {
    if (parameter.is_partial) parameter.finalize_grad(parameter.earlier_grad);
    parameter.is_pending = false;
  }
}

/// Clearing a gradient, as `zero_grad` does, also ends its accumulation.
void Reducer::Parameter::on_cleared() {
  is_partial = false;
  // With sharding, the averaged gradient is on a separate tensor, so that is cleared too.
  if (!holder.is_same(tensor)) holder.set_grad({});
}

void Reducer::add_gpu_count(const Count& count) {
  gpu_count_.add(count);
  // An earlier gradient is multiplied by the count, which the host must then know.
  const auto has_earlier = [](const Parameter& p) { return p.earlier_grad.defined(); };
  if (!gpu_count_.is_empty() && std::ranges::any_of(parameters_, has_earlier)) read_gpu_count();
}

/// All parameters share the count on the GPU. If they come to need their own, it moves to the host.
void Reducer::read_gpu_count() {
  if (gpu_count_.is_empty()) return;
  const double items = is_accumulating() ? gpu_count_.read() : 0;
  for (Parameter& parameter : parameters_) parameter.items += parameter.is_partial ? items : 0;
  gpu_count_.clear();
}

double Reducer::Parameter::loss_over_ranks(const std::function<Tensor()>& closure) const {
  LossTally tally;  // NOLINT(misc-const-correctness): the passes add to it.
  const Tensor returned = closure();
  return tally.over(reducer.world, returned);
}

void Reducer::Parameter::label_grad() const {
  if (!leaf().grad.defined()) return;
  TensorImpl& grad = impl_of(kDdp, leaf().grad);
  grad.loan = loan;
  grad.is_sum_over_ranks = reducer.adds_plain_sums;
}

bool Reducer::Parameter::is_old_grad_kept() const {
  const Tensor& grad = leaf().grad;
  return loan.use_count() > 1 && !(grad.defined() && impl_of(kDdp, grad).loan == loan);
}

bool Reducer::is_accumulating() const {
  return std::ranges::any_of(parameters_, &Parameter::is_partial);
}

}  // namespace lockstep::detail
