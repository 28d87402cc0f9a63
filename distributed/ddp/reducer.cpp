// One backward pass, as DistributedDataParallel sees it:
//
//   1. The engine announces the parameters that the pass will reach. The others are unused on this
//      rank, and nothing waits for them.
//   2. As gradients arrive, they are passed on to be summed, while the engine goes on. The order is
//      always last parameter first, because ranks may finish their gradients in different orders.
//   3. At the end the ranks add up their counts and who used which parameter, and divide.
//
// Until step 3 a gradient is a sum over items, not a mean, because the loss is seeded with its
// count. Sums can be added across ranks and across no_sync passes; means cannot.

#include <utility>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/reducer.hpp>

namespace lockstep::detail {
namespace {

[[noreturn]] void refuse_mixed_forms(const char* where) {
  fail("[{}] loss.backward() and backward(loss, count) were mixed {}; use one of them", kDdp,
       where);
}

}  // namespace

Reducer::Reducer(nn::Module& module, const dist::ProcessGroup& group,
                 const dist::DataParallelOptions& options)
    : world(group), replicas(module, group, options), tag_(GroupAccess::group(group).next_tag()) {
  for (const auto& [name, tensor] : module.named_parameters())
    parameters_.push_back({name, tensor});
  // Frozen parameters get hooks too, in case they are unfrozen later.
  for (Parameter& parameter : parameters_) {
    parameter.leaf().on_expected = [this, &parameter] { on_expected(parameter); };
    parameter.leaf().on_ready = [this, &parameter] {
      phase_ = Phase::Arriving;
      parameter.pending = false;
      advance();
    };
  }
}

Reducer::~Reducer() {
  for (const Parameter& parameter : parameters_) {
    Leaf& leaf = parameter.leaf();
    leaf.on_expected = leaf.on_ready = nullptr;
    leaf.grad_is_partial = false;
    leaf.destination = {};
    leaf.shard = {};
  }
}

void Reducer::backward(const Tensor& loss, double count) {
  pass_began_ = false;
  if (loss.defined() && loss.requires_grad()) {
    // The count goes with the pass, since the loss may depend on other wrappers' modules too.
    run_backward(node_of(impl_of(kDdp, loss)),
                 kernels::full(loss.shape(), count, loss.dtype(), loss.device()), {.count = count});
  } else if (count > 0) {
    loss.backward();  // Throws, and says why.
  }
  if (pass_began_) return;
  try {  // No parameter was reached, but the other ranks expect this one.
    begin_pass(count);
    end_pass();
  } catch (...) {
    abandon_pass();
    throw;
  }
}

bool Reducer::is_accumulating() const {
  return std::ranges::any_of(parameters_, [](const auto& p) { return p.leaf().grad_is_partial; });
}

void Reducer::on_expected(Parameter& parameter) {
  if (phase_ == Phase::Arriving) {
    fail("[{}] a backward inside a hook reached {} while the outer one was still running", kDdp,
         quote(parameter.name));
  }
  if (phase_ == Phase::Idle) {
    on_failed_backward([this] { abandon_pass(); });
    at_end_of_backward([this] { end_pass(); });
    begin_pass(running_pass().count);
  }
  parameter.pending = true;
}

void Reducer::begin_pass(std::optional<double> count) {
  pass_began_ = true;
  phase_ = Phase::Announcing;
  syncing_ = is_syncing();
  incomplete_ = parameters_.size();
  prepare();
  for (Parameter& parameter : parameters_) {
    Leaf& leaf = parameter.leaf();
    if (!leaf.requires_grad) continue;
    if (!leaf.grad_is_partial) {
      // A gradient that was not cleared is a mean already, and must stay apart from the sums.
      Array earlier = leaf.grad.defined() ? kernels::clone(array_of(kDdp, leaf.grad)) : Array{};
      parameter.finalize_grad({});
      parameter.earlier_grad = std::move(earlier);
      leaf.grad_is_partial = true;
    }
    parameter.items += count.value_or(0);
    parameter.has_plain = parameter.has_plain || !count;
    if (parameter.has_plain && parameter.items > 0) refuse_mixed_forms("in one accumulation");
    // The mean of nothing is NaN, and 0 times NaN would spoil every rank's gradient.
    leaf.sits_out = count.has_value() && *count == 0;
  }
}

void Reducer::advance() {
  while (syncing_ && incomplete_ > 0 && !parameters_[incomplete_ - 1].pending)
    mark_ready(--incomplete_);
}

void Reducer::end_pass() {
  advance();
  if (syncing_) {
    finish();
    replicas.after_exchange();
  }
  for (const Parameter& parameter : parameters_) parameter.leaf().sits_out = false;
  phase_ = Phase::Idle;
}

/// Goes back to the gradients from before the accumulation.
void Reducer::abandon_pass() {
  if (std::exchange(phase_, Phase::Idle) == Phase::Idle) return;
  abandon();
  for (Parameter& parameter : parameters_) {
    if (parameter.leaf().grad_is_partial) parameter.finalize_grad(parameter.earlier_grad);
    parameter.leaf().sits_out = parameter.pending = false;
  }
}

std::vector<double> Reducer::divisors() const {
  enum Column : std::uint8_t { kItems, kPlainRanks, kUsers, kColumns };
  std::vector<double> tally;
  std::uint64_t tag = tag_;
  for (const Parameter& parameter : parameters_) {
    const bool used =
        parameter.leaf().grad.defined() || parameter.earlier_grad.defined() || parameter.sent;
    tally.insert(tally.end(), {parameter.items, parameter.has_plain ? 1.0 : 0.0, used ? 1.0 : 0.0});
    tag = mix(tag, parameter.leaf().grad_is_partial ? 1 : 0);
  }
  tally = sum_on_hosts(tally, "the counts at the end of backward", tag, world);
  std::vector<double> result;
  for (auto row = tally.begin(); row != tally.end(); row += kColumns) {
    if (row[kItems] > 0 && row[kPlainRanks] > 0) refuse_mixed_forms("among the ranks");
    const double divisor = row[kItems] > 0 ? row[kItems] : row[kPlainRanks];
    result.push_back(row[kUsers] > 0 ? divisor : 0);
  }
  return result;
}

void Reducer::Parameter::write_local_grad(const Array& place) const {
  if (leaf().grad.defined()) {
    kernels::copy(array_of(kDdp, leaf().grad), place);
  } else {
    kernels::fill(0, place);
  }
  if (!earlier_grad.defined()) return;
  // Scaled up by this rank's share of the divisor, it comes out of the division as it was.
  const Array scaled = kernels::clone(earlier_grad);
  kernels::update<functors::Mul>(scaled, Scalar(has_plain ? 1 : items));
  kernels::update<functors::Add>(place, scaled);
}

void Reducer::Parameter::finalize_grad(const Array& gradient) {
  leaf().grad = gradient.defined() ? wrap(gradient) : Tensor();
  leaf().grad_is_partial = has_plain = sent = false;
  items = 0;
  earlier_grad = {};
}

}  // namespace lockstep::detail
