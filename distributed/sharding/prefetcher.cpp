// While a FullySharded layer computes, the next layer's weights are already being gathered:
//
//                forward            backward
//   compute   .. F1 F2 F3           B3 B2    B1
//   link      G1 G2 G3 G3           G2 S3 G1 S2 S1       G gathers, and S reduce-scatters.
//
// A model is any C++ code, so nothing says which layer is next. The prefetcher notes which use of a
// parameter has followed which, and expects the same again. A wrong guess costs only its traffic:
// it is dropped, and the right parameter is gathered then.
//
// The uses are divided into rounds. A round ends with a backward pass, or when a use repeats.
// Nothing is prefetched from one round for the next, because the optimizer may step in between.
//
// A guess is a collective, so all ranks must make the same one. It therefore depends only on the
// order of the uses, and never on timing. The ranks compare a hash of that order before each
// layer's forward, and start afresh if it differs.

#include <utility>

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/hooks.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/sharding/prefetcher.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kPrefetcher = "FullySharded";

ShardedParameter::History& history_of(ShardedParameter& parameter, GatherPass pass) {
  return parameter.history.at(static_cast<std::size_t>(pass));
}

}  // namespace

std::shared_ptr<Prefetcher> Prefetcher::of(const dist::ProcessGroup& group) {
  std::weak_ptr<Prefetcher>& known = GroupAccess::group(group).prefetcher;
  std::shared_ptr<Prefetcher> prefetcher = known.lock();
  if (!prefetcher) known = prefetcher = std::make_shared<Prefetcher>(group);
  return prefetcher;
}

void Prefetcher::end_rounds(const RankContext& rank) {
  for (const auto& group : rank.groups) {
    if (const auto prefetcher = group->prefetcher.lock()) prefetcher->end_round();
  }
}

void Prefetcher::begin_forward(const ShardedParameter& first, GatherPass pass) {
  // A rank may have changed its own shard since it was sent, which only that rank can know.
  const bool is_up_to_date = std::ranges::all_of(pending_, [](const Pending& pending) {
    const auto parameter = pending.use.parameter.lock();
    return parameter && pending.is_of(array_of(kPrefetcher, parameter->tensor));
  });
  // Each parameter owns this object, so the number of owners tells if a rank has destroyed a layer.
  const std::uint64_t state =
      mix(mix(digest_, static_cast<std::uint64_t>(pass)), weak_from_this().use_count());

  CollectiveDesc desc(CollectiveDesc::Kind::Step, {},
                      message("the forward of FullySharded layer {}", first.tag));
  desc.tag = first.tag;
  desc.payload = is_up_to_date ? static_cast<std::uint32_t>(state) | 1 : 0;
  const auto [least, most] =
      std::ranges::minmax(GroupAccess::group(group_).exchange_payloads(desc));
  if (least != most || least == 0) forget();
}

Array Prefetcher::gather(const std::shared_ptr<ShardedParameter>& parameter, GatherPass pass,
                         const MeshShardSpec& spec, const Array& shard) {
  const ParameterUse use{parameter, pass};
  learn(parameter, pass);
  try {
    // Waiting for the wrong guesses frees their memory before more is allocated.
    while (!pending_.empty() && !(pending_.front().use == use && pending_.front().is_of(shard))) {
      pending_.front().transfer.wait();
      pending_.pop_front();
    }
    if (pending_.empty()) pending_.push_back(start_gather(use, spec, shard));
    const ShardTransfer own = std::move(pending_.front().transfer);
    pending_.pop_front();
    prefetch_after(pending_.empty() ? use : pending_.back().use);
    return own.wait();
  } catch (...) {
    forget();
    throw;
  }
}

ShardTransfer Prefetcher::start_scatter(const MeshShardSpec& spec, const Array& gradient) {
  end_round_with_backward();
  ShardTransfer transfer = spec.start_reduce_scatter(gradient, dist::ReduceOp::Avg, in_order());
  note_started(transfer);
  return transfer;
}

// Learning the order.

void Prefetcher::learn(const std::shared_ptr<ShardedParameter>& parameter, GatherPass pass) {
  if (is_backward_running()) end_round_with_backward();
  ShardedParameter::History& history = history_of(*parameter, pass);
  if (history.round < first_round_) history = {};
  if (history.round == round_) {
    note_next({});
    ++round_;
  }
  history.round = round_;
  note_next({parameter, pass});
  digest_ = mix(mix(digest_, parameter->tag), static_cast<std::uint64_t>(pass));
  largest_layer_ = std::max(largest_layer_, parameter->layer_elements);
}

void Prefetcher::note_next(const ParameterUse& next) {
  const ParameterUse before = std::exchange(latest_, next);
  const auto parameter = before.parameter.lock();
  if (!parameter) return;
  ShardedParameter::History& history = history_of(*parameter, before.pass);
  history.has_changed = history.next && *history.next != next;
  history.next = next;
}

/// After a wrong guess, there is no other until the same use has come next twice in a row. So a
/// model whose order keeps changing wastes little traffic.
std::optional<ParameterUse> Prefetcher::predict_after(const ParameterUse& use) const {
  const auto parameter = use.parameter.lock();
  if (!parameter) return std::nullopt;
  const ShardedParameter::History& history = history_of(*parameter, use.pass);
  return history.round < first_round_ || history.has_changed ? std::nullopt : history.next;
}

void Prefetcher::end_round_with_backward() {
  if (std::exchange(ends_with_backward_, true)) return;
  const auto end = [weak = weak_from_this()] {
    if (const auto self = weak.lock()) {
      self->ends_with_backward_ = false;
      self->end_round();
    }
  };
  at_end_of_backward(end);
  on_failed_backward(end);
}

void Prefetcher::end_round() {
  note_next({});
  ++round_;
  digest_ = mix(digest_, 0);
  pending_.clear();
  newest_.reset();
}

void Prefetcher::forget() {
  end_round();
  first_round_ = round_;
  digest_ = 0;
  largest_layer_ = 0;
}

// Starting the collectives.

/// Starts the gathers that should come after `use`, for as long as they fit in the window.
void Prefetcher::prefetch_after(ParameterUse use) {
  std::int64_t elements = 0;
  for (const Pending& pending : pending_) elements += pending.transfer.result.numel();
  while (const std::optional<ParameterUse> next = predict_after(use)) {
    use = *next;
    const auto parameter = use.parameter.lock();
    if (!parameter || history_of(*parameter, use.pass).round == round_) return;
    // While a layer runs, its parameters are whole, and have no spec.
    const auto spec = MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter->tensor);
    if (!spec) return;
    elements += spec->unsharded_elements();
    if (elements > window(parameter->layer_elements)) return;
    if (std::ranges::find(pending_, use, &Pending::use) != pending_.end()) return;
    pending_.push_back(start_gather(use, *spec, array_of(kPrefetcher, parameter->tensor)));
  }
}

Prefetcher::Pending Prefetcher::start_gather(const ParameterUse& use, const MeshShardSpec& spec,
                                             const Array& shard) {
  Pending pending{use, shard, shard.storage().version(), spec.start_gather(shard, in_order())};
  note_started(pending.transfer);
  return pending;
}

/// If the ranks disagree on one collective, this rank must not go on to those that it has queued
/// behind that one. They would meet whatever the other ranks do after the error.
StartOptions Prefetcher::in_order() const {
  return {.in_background = true, .after = newest_ ? &*newest_ : nullptr};
}

/// After a wrong guess or an exception, nobody waits for the collective.
void Prefetcher::note_started(const ShardTransfer& transfer) {
  GroupAccess::abandon(transfer.work);
  newest_ = transfer.work;
}

}  // namespace lockstep::detail
