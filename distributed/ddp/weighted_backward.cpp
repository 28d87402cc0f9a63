// Chooses the weight of this rank's loss, and applies the factors of its terms.
//
// The weight is the count of `backward(loss, count)`. For a plain `loss.backward()`, it is this
// rank's share of the loader's batch. Before a pass, the ranks tell each other what kind of loss
// they have. Usually each is a mean over its count, and that is all. Otherwise term_weights.cpp
// exchanges their divisors.

#include <bit>
#include <cmath>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/ddp/loss_tally.hpp>
#include <lockstep/distributed/ddp/weighted_backward.hpp>

namespace lockstep::detail {
namespace {

thread_local WeightedBackward* running_policy = nullptr;

/// Refuses a loss such as sqrt(mean(errors)). No weights turn the ranks' values of it into its
/// value for the global batch.
void require_linear_loss(const Tensor& loss, const dist::ProcessGroup& world) {
  const LossTerms* terms = terms_of(loss);
  if (terms == nullptr || terms->nonlinear_op == nullptr || world.size() == 1 ||
      !current_training_batch(world.size()))
    return;
  fail(
      "[backward] the loss applies {} to a sum or mean of this rank's rows, so it would depend on "
      "the number of ranks; first add up the ranks' sums with dist::differentiable::all_reduce, or "
      "apply it to each row",
      terms->nonlinear_op);
}

/// Throws on all ranks unless every pass of an accumulation has had the same ratio of divisors.
void require_one_ratio(const Reducer& reducer) {
  const Reducer::Range& ratios = reducer.divisor_ratios;
  const Reducer::Range& scales = reducer.mean_scales;
  const Tensor bounds = tensor({-ratios.least, ratios.most, -scales.least, scales.most});
  reducer.world.all_reduce(bounds, dist::ReduceOp::Max);
  const auto is_one_value = [&](std::int64_t i) {
    return bounds[i + 1].item() <= -bounds[i].item() * (1 + 1e-6);
  };
  if (is_one_value(0) || is_one_value(2)) return;
  fail(
      "[backward] the terms of the loss have different divisors, such as tokens and rows, or one "
      "that is not in proportion to the count, so that count cannot accumulate them; give the "
      "divisor as the count, use a single pass, or multiply each term's sum by world.size() over "
      "its divisor in the global batch, and call loss.backward()");
}

/// Notes how the divisors of one pass of an accumulation relate to its count.
void note_divisor_ratio(const TermWeights& terms, const Count& count, Reducer& reducer) {
  // On one rank, only micro-batches stand for a larger batch. A captured step cannot read the
  // divisors, but the steps before it have.
  const std::optional<IndexRange> part = current_batch().rows;
  if (reducer.world.size() == 1 && (!part || GraphCapture::current() != nullptr)) return;
  if (const auto ratio = terms.divisor_ratio(count)) {
    reducer.divisor_ratios.include(*ratio);
    reducer.mean_scales.include(*ratio);
    reducer.compares_ratios = true;
  } else if (const auto plain = part ? terms.plain_divisor_ratio(count) : std::nullopt) {
    reducer.divisor_ratios.include(*plain);
    reducer.mean_scales.include(terms.scale_of_means(count));
    reducer.compares_ratios |= terms.has_foreign_divisors(count);
  }
}

/// Returns whether the loss covers only a part of the current batch, which no MicroBatch explains.
bool covers_slice(const Tensor& loss, const std::optional<Count>& count) {
  const BatchFrame frame = current_batch();
  if (!frame.batch || frame.batch->rows == 0) return false;
  const std::int64_t rows = frame.batch->rows;
  if (frame.rows) return frame.rows->whole < rows;
  if (rows_of(&loss) != BatchRows::Unknown) return rows_of(&loss) != BatchRows::All;
  return count && !count->on_gpu.defined() && count->on_host < static_cast<double>(rows);
}

}  // namespace

/// What a rank tells the others before a pass, or what all of them have told. It fits in 32 bits.
struct WeightedBackward::Summary {
  std::uint32_t has_items : 1 = 0;
  std::uint32_t is_counted : 1 = 0;  ///< It has items, and has given their count.
  std::uint32_t is_plain : 1 = 0;
  /// A plain pass cannot weigh this rank by its rows. It does not know its share of the batch, or
  /// it has rows and gives a count.
  std::uint32_t is_unweighed : 1 = 0;
  std::uint32_t has_one_batch : 1 = 0;
  std::uint32_t has_several_batches : 1 = 0;  ///< It has several loaders open, and no scope.
  std::uint32_t is_partial : 1 = 0;           ///< Its pass is one of several in an accumulation.
  std::uint32_t needs_factors : 1 = 0;
  std::uint32_t has_ratios : 1 = 0;
  std::uint32_t is_on_gpu : 1 = 0;
  std::uint32_t may_weigh_itself : 1 = 0;
  std::uint32_t terms : 6 = 0;
  std::uint32_t signature : 15 = 0;

  Summary(const Tensor& loss, const TermWeights& weights)
      : is_on_gpu(loss.defined() && !loss.device().is_cpu()),
        may_weigh_itself(weights.may_weigh_itself()),
        terms(weights.terms().size()),
        signature(weights.signature()) {}

  /// Returns the flags that any rank has set, with the terms of the ranks that have items. If those
  /// ranks' terms do not correspond, the result has none. This is a collective.
  Summary among(const dist::ProcessGroup& world, bool is_syncing) const {
    CollectiveDesc desc(CollectiveDesc::Kind::Barrier, {}, "the start of a backward pass");
    desc.tag = is_syncing ? 1 : 2;
    desc.payload = std::bit_cast<std::uint32_t>(*this);
    std::uint32_t flags = 0;
    std::optional<Summary> first;
    for (const std::uint32_t payload : GroupAccess::group(world).exchange_payloads(desc)) {
      flags |= payload;
      const auto theirs = std::bit_cast<Summary>(payload);
      if (theirs.has_items == 0) continue;
      if (!first) first = theirs;
      if (theirs.signature != first->signature) first->terms = 0;
    }
    auto all = std::bit_cast<Summary>(flags);
    all.terms = first ? first->terms : 0;
    all.signature = first ? first->signature : 0;
    return all;
  }
};

WeightedBackward::WeightedBackward(const Tensor& loss, std::optional<Count> count, Reducer& reducer)
    : count_(std::move(count)), terms_(loss) {
  require_linear_loss(loss, reducer.world);
  if (loss.defined()) reducer.slices_batch = covers_slice(loss, count_);
  if (count_) {
    weigh_counted(loss, reducer);
  } else {
    weigh_plain(loss, reducer);
  }
  reducer.adds_plain_sums = !count_ && std::ranges::any_of(terms_.terms(), [](const auto& term) {
    return term.is_summed && term.factor.defined();
  });
  if (loss.defined() && (weight_.on_gpu.defined() || weight_.on_host == 0)) {
    has_items_ = weight_.to_tensor(loss.device()) > 0;
    find_nodes_after_collectives(loss);
  }
  LossTally::add(loss, weight_, count_.has_value(), terms_, reducer.is_syncing());
  outer_ = std::exchange(running_policy, this);
}

WeightedBackward::~WeightedBackward() { running_policy = outer_; }

void WeightedBackward::weigh_counted(const Tensor& loss, Reducer& reducer) {
  const dist::ProcessGroup& world = reducer.world;
  weight_ = *count_;
  const auto weigh_as_micro_batch = [&] {
    const bool has_items = weight_.on_host > 0;
    count_ = weight_ = terms_.weigh_micro_batch(weight_, world.size());
    if (has_items) note_divisor_ratio(terms_, weight_, reducer);
  };
  if (!reducer.is_accumulating()) {
    reducer.divisor_ratios = reducer.mean_scales = {};
    reducer.compares_ratios = false;
  }
  const bool is_partial = !reducer.is_syncing() || reducer.is_accumulating();
  if (is_partial) weigh_as_micro_batch();
  if (!reducer.is_syncing()) return;
  if (world.size() == 1) {
    if (reducer.compares_ratios) require_one_ratio(reducer);
    return;
  }

  const std::optional<BatchRecord> batch = current_training_batch(world.size());
  Summary own(loss, terms_);
  own.has_items = own.is_counted = weight_.on_host > 0;
  own.is_unweighed = !batch || batch->rows > 0;
  own.is_partial = is_partial;
  own.needs_factors = own.has_items != 0 && !is_partial && terms_.needs_factors(weight_);
  own.has_ratios = reducer.compares_ratios;
  const Summary all = own.among(world, true);

  if (all.is_plain != 0) {
    // This rank has no rows, and joins the plain `loss.backward()` of the others. Any other mixture
    // of the two forms is either left as it is, or refused by the reducer.
    if (all.is_counted != 0 || all.is_unweighed != 0) return;
    count_.reset();
  } else if (all.is_partial != 0) {
    if (!is_partial) weigh_as_micro_batch();
    if (all.has_ratios != 0) require_one_ratio(reducer);
  }
  if (all.is_partial == 0) exchange_divisors(weight_, all, world);
}

void WeightedBackward::weigh_plain(const Tensor& loss, const Reducer& reducer) {
  const dist::ProcessGroup& world = reducer.world;
  if (world.size() == 1) return;
  std::optional<BatchRecord> batch = current_training_batch(world.size());
  // With several loaders, the loss as a whole has no share of the batch. The ranks then start with
  // equal weights, as if each had one row, and each term is weighed by its own divisor.
  const bool has_several_batches =
      !batch && std::ranges::count(candidate_batches(), world.size(), &BatchRecord::replicas) > 1;
  if (has_several_batches) batch = BatchRecord{{}, world.rank(), world.size(), world.size(), 1};
  // A pass that covers the whole batch is one that every rank makes, even under no_sync.
  const bool is_alone = reducer.is_syncing() && !reducer.is_accumulating();
  const std::optional<IndexRange> part = current_batch().rows;
  const bool covers_batch =
      part ? is_alone && part->length == part->whole : is_alone || rows_of(&loss) == BatchRows::All;

  Summary own(loss, terms_);
  own.is_plain = 1;
  own.has_several_batches = has_several_batches;
  own.has_one_batch = !has_several_batches;
  own.is_unweighed = !loss.defined() || !batch || batch->global_rows == 0;
  own.has_items = batch && batch->rows > 0;
  own.is_partial = !covers_batch;
  own.needs_factors = own.is_unweighed == 0 && covers_batch && terms_.needs_factors(*batch);
  const bool communicates = reducer.is_syncing() || (own.is_unweighed == 0 && covers_batch);
  const Summary all = communicates ? own.among(world, reducer.is_syncing()) : own;
  if (!batch || all.is_unweighed != 0 || all.is_counted != 0 ||
      all.has_one_batch == all.has_several_batches)
    return;

  // The reducer will divide by the number of ranks, so an equal share has the weight 1.
  const auto rows = static_cast<double>(batch->rows);
  weight_ = {rows * world.size() / static_cast<double>(batch->global_rows)};
  if (all.is_partial != 0) return terms_.weigh_micro_batch(*batch);
  exchange_divisors({rows}, all, world);
}

void WeightedBackward::exchange_divisors(const Count& own, const Summary& all,
                                         const dist::ProcessGroup& world) {
  if (all.needs_factors == 0 || all.terms == 0) return;
  const Summary mine({}, terms_);
  terms_.exchange(own,
                  {.terms = all.terms,
                   .is_own = mine.terms == all.terms && mine.signature == all.signature,
                   .compares_weights = all.may_weigh_itself != 0,
                   .is_counted = all.is_counted != 0,
                   .device = all.is_on_gpu != 0 ? world.device() : Device::cpu()},
                  world);
}

const WeightedBackward& WeightedBackward::join(const PassStart& pass, Reducer& reducer) {
  if (!pass.options.policy) {
    // A program that passes its own gradient to backward has chosen the weights itself.
    const bool may_weigh = pass.options.has_default_seed;
    const auto plain =
        std::make_shared<WeightedBackward>(may_weigh ? pass.root : Tensor(), std::nullopt, reducer);
    if (plain->weight_.on_host != 1) pass.seed = plain->seed(pass.root);
    pass.options.policy = plain;
  }
  auto& policy = dynamic_cast<WeightedBackward&>(*pass.options.policy);
  policy.reducers_.push_back(&reducer);
  return policy;
}

bool WeightedBackward::is_averaged_over(const dist::ProcessGroup& group) {
  return running_policy != nullptr &&
         std::ranges::any_of(running_policy->reducers_,
                             [&](const Reducer* reducer) { return reducer->spans(group); });
}

Tensor WeightedBackward::seed(const Tensor& loss) const {
  if (!weight_.on_gpu.defined()) return full_like(loss, weight_.on_host);
  return weight_.on_gpu.to(loss.device(), loss.dtype()).reshape(loss.shape());
}

void WeightedBackward::find_nodes_after_collectives(const Tensor& loss) {
  std::unordered_set<const Node*> before;
  std::vector<std::pair<const Node*, bool>> stack{{node_of(impl_of(kDdp, loss)).get(), false}};
  while (!stack.empty()) {
    const auto [node, is_after] = stack.back();
    stack.pop_back();
    if (node == nullptr || !(is_after ? after_collective_ : before).insert(node).second) continue;
    for (const auto& input : node->inputs)
      stack.emplace_back(input.get(), is_after || node->communicates);
  }
}

bool WeightedBackward::filter(const Node& node, Tensor& grad) {
  if (node.leaf && count_)
    note_summed_gradient(node, count_->on_gpu.defined() ? 0 : count_->on_host);
  for (const TermWeights::Term& term : terms_.terms()) {
    if (!term.factor.defined() || (&node != term.top && &node != term.reduction)) continue;
    const Tensor factor = term.factor.to(grad.device());
    if (&node == term.top) grad = (grad * factor).to(grad.dtype());
    // A term whose divisor is 0 has the factor 0, but its division has made the gradient NaN.
    if (&node == term.reduction && term.can_divide_by_zero()) grad = where(factor > 0, grad, 0);
  }
  // After a collective's backward, the gradient holds other ranks' terms. It must not be zeroed,
  // even if this rank has no items.
  if (!has_items_.defined() || after_collective_.contains(&node)) return true;
  // Without collectives it is enough to zero the leaves' gradients. With them, a NaN from any node
  // could get mixed with those terms, so every node's gradient is zeroed.
  if (node.leaf || !after_collective_.empty()) grad = where(has_items_.to(grad.device()), grad, 0);
  // A rank that is known to have no items does not count as having used a parameter.
  return weight_.on_gpu.defined() || !node.leaf || node.leaf->observer == nullptr;
}

}  // namespace lockstep::detail
