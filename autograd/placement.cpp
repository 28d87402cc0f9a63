// The rules by which ops pass a placement on to their results.

#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>

#include <lockstep/autograd/placement.hpp>
#include <lockstep/autograd/shard_spec.hpp>

namespace lockstep::detail {
namespace {

using PlacementKind = Placement::Kind;

const Shape& own_shape(const Tensor& x) { return array_of("placement", x).shape(); }

/// Returns the number of elements in the dimensions from `first` on.
std::int64_t elements_from(const Shape& shape, std::size_t first) {
  return std::accumulate(shape.begin() + first, shape.end(), std::int64_t{1}, std::multiplies());
}

/// Gives `result` the placement of a value that `op` has computed from this rank's slices alone.
Tensor place_combined(const char* op, Tensor result, const Placement& split, PlacementKind kind) {
  const Placement combined{.kind = kind, .from_shard = split.from_shard, .op = op};
  return with_placement(std::move(result), split.is_ambiguous ? nullptr : &combined);
}

/// Gives `result` the placement of `x`. `new_dim` says where the split dimension has gone.
template <class NewDim>
Tensor place_moved(Tensor result, const Tensor& x, const NewDim& new_dim) {
  const Placement* placement = placement_of(x);
  if (!has_split_dim(placement)) return with_placement(std::move(result), placement);
  Placement moved = *placement;
  moved.dim = new_dim(placement->dim);
  return with_placement(std::move(result), &moved);
}

/// `result` is a part of this rank's slice, or has lost the split dimension. If every rank takes
/// the same share of its slice, their parts can be numbered as the slices are. So the heads of a
/// fused layer's queries get the dropout masks that they would get from a layer of their own.
Tensor place_part(Tensor result, const Placement& split, bool has_lost_dim) {
  Placement part = split;
  // The dimension that came next takes over, unless it is the first, which holds the samples.
  if (has_lost_dim) part.dim = std::max<std::size_t>(part.dim, 1);
  const Shape& shape = own_shape(result);
  const std::int64_t size = part.dim < shape.size() ? shape[part.dim] : 0;
  const auto [first, length, whole] = split.own;
  if (size == 0 || length == 0 || first * size % length != 0 || whole * size % length != 0)
    return with_placement(std::move(result), nullptr);
  part.own = {first * size / length, size, whole * size / length};
  part.is_part = part.is_ambiguous = true;
  return with_placement(std::move(result), &part);
}

/// Returns whether the op's results on the ranks' terms are the terms of its result. `input` is the
/// position of a partial input, and `partials` is the number of those.
bool keeps_terms(std::string_view op, std::size_t input, int partials) {
  if (op == "mul" || op == "div") return partials == 1 && (op == "mul" || input == 0);
  return op == "add" || op == "sub" || op == "neg" || op == "to" || op == "clone" || op == "expand";
}

}  // namespace

const Placement* placement_of(const Tensor& tensor) {
  if (!may_have_placement(&tensor)) return nullptr;
  const TensorImpl& impl = *TensorAccess::impl(tensor);
  if (impl.shard_spec) return impl.shard_spec->placement();
  const Placement& placement = *impl.placement;
  const bool is_slice = placement.kind == PlacementKind::Split && !placement.is_part;
  const bool holds = is_slice || placement.version == impl.data.storage().version();
  return holds ? &placement : nullptr;
}

Tensor with_placement(Tensor tensor, const Placement* placement) {
  TensorImpl& impl = impl_of("placement", tensor);
  auto copy = placement != nullptr ? std::make_shared<Placement>(*placement) : nullptr;
  if (copy) copy->version = impl.data.storage().version();
  impl.placement = std::move(copy);
  return tensor;
}

std::optional<std::size_t> split_dim_of(const Tensor& x) {
  const Placement* placement = placement_of(x);
  if (!has_split_dim(placement) || placement->is_ambiguous) return std::nullopt;
  return placement->dim;
}

void place_result(const char* op, const Tensor& result, std::span<const Tensor* const> inputs) {
  const Shape& shape = own_shape(result);
  std::optional<Placement> split;
  std::optional<Placement> combined;
  int partials = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Placement* found = inputs[i] != nullptr ? placement_of(*inputs[i]) : nullptr;
    if (found == nullptr) continue;
    Placement next = *found;
    const Shape& from = own_shape(*inputs[i]);
    if (next.kind == PlacementKind::Partial) {
      if (!keeps_terms(op, i, ++partials)) next.kind = PlacementKind::Local;
    } else if (next.kind == PlacementKind::Split && broadcasts_to(from, shape)) {
      next.dim += shape.size() - from.size();
      const bool is_stretched = !next.from_shard && shape[next.dim] != next.own.length;
      if (!is_stretched && (!split || (split->is_ambiguous && !next.is_part))) split = next;
      continue;
    } else if (next.kind == PlacementKind::Split) {
      if (next.is_ambiguous) continue;
      next = {.kind = PlacementKind::Local, .from_shard = next.from_shard, .op = op};
    }
    const bool from_shard = next.from_shard || (combined && combined->from_shard);
    if (!combined || next.kind > combined->kind) combined = next;
    combined->from_shard = from_shard;
  }
  if (combined && split && !split->is_part) combined->kind = PlacementKind::Mixed;
  if (combined || split) with_placement(result, combined ? &*combined : &*split);
}

Tensor place_permuted(Tensor result, const Tensor& x, const Dims& order) {
  return place_moved(std::move(result), x, [&](std::size_t dim) -> std::size_t {
    return std::ranges::find(order, static_cast<std::int64_t>(dim)) - order.begin();
  });
}

Tensor place_transposed(Tensor result, const Tensor& x, std::size_t a, std::size_t b) {
  return place_moved(std::move(result), x, [=](std::size_t dim) {
    return dim == a ? b : dim == b ? a : dim;
  });
}

// The split goes to a dimension from which on there are as many elements as there were from the
// split dimension on. So features that are viewed as [heads, width] are split by heads.
Tensor place_reshaped(Tensor result, const Tensor& x) {
  const Placement* placement = placement_of(x);
  if (!has_split_dim(placement)) return with_placement(std::move(result), placement);
  const Shape& from = own_shape(x);
  const Shape& to = own_shape(result);
  // Several dimensions fit if some have size 1. Then the old position is best, and else the last.
  std::optional<std::size_t> dim;
  for (std::size_t d = 0; d < to.size() && dim != placement->dim; ++d) {
    if (elements_from(to, d) == elements_from(from, placement->dim)) dim = d;
  }
  const std::int64_t old_slice = elements_from(from, placement->dim + 1);
  const std::int64_t slice = dim ? elements_from(to, *dim + 1) : 0;
  const std::int64_t first = placement->own.first * old_slice;
  const std::int64_t whole = placement->own.whole * old_slice;
  if (slice == 0 || first % slice != 0 || whole % slice != 0)
    return with_placement(std::move(result), nullptr);
  Placement reshaped = *placement;
  reshaped.dim = *dim;
  reshaped.own = {first / slice, to[*dim], whole / slice};
  reshaped.is_ambiguous =
      placement->is_part || (to[*dim] == 1 && (slice > 1 || placement->is_ambiguous));
  return with_placement(std::move(result), &reshaped);
}

Tensor place_indexed(Tensor result, const Tensor& x, std::size_t dim) {
  if (!may_have_placement(&x)) return result;
  const std::ptrdiff_t gained = std::ssize(own_shape(result)) - std::ssize(own_shape(x));
  const Placement* placement = placement_of(x);
  if (has_split_dim(placement) && placement->dim == dim && gained <= 0)
    return place_part(std::move(result), *placement, gained < 0);
  return place_moved(std::move(result), x, [&](std::size_t split) -> std::size_t {
    return dim <= split ? split + gained : split;
  });
}

Tensor place_reduced(const char* op, Tensor result, const Tensor& x, const Dims& dims) {
  const Placement* placement = placement_of(x);
  if (placement == nullptr) return result;
  const bool is_sum = std::string_view(op) == "sum";
  if (placement->kind != PlacementKind::Split) {
    if (is_sum || std::string_view(op) == "mean")
      return with_placement(std::move(result), placement);
    return place_combined(placement->op, std::move(result), *placement,
                          std::max(placement->kind, PlacementKind::Local));
  }
  const std::size_t old_dims = own_shape(x).size();
  bool combines = dims.empty() || placement->from_shard;
  Placement kept = *placement;
  for (const std::int64_t listed : dims) {
    const std::size_t dim = resolve_dim(op, listed, old_dims);
    combines = combines || dim == placement->dim;
    if (dim < placement->dim && own_shape(result).size() < old_dims) --kept.dim;
  }
  if (!combines) return with_placement(std::move(result), &kept);
  return place_combined(op, std::move(result), *placement,
                        is_sum ? PlacementKind::Partial : PlacementKind::Local);
}

Tensor place_product(const char* op, Tensor result, const Tensor& a, const Tensor& b,
                     bool transposed) {
  std::array placements{placement_of(a), placement_of(b)};
  // The placement of a part is a guess, so it gives way to any other.
  for (const std::size_t i : {1, 0}) {
    if (placements[0] != nullptr && placements[1] != nullptr && placements[i]->is_part)
      placements[i] = nullptr;
  }
  if (placements[0] == nullptr && placements[1] == nullptr) return result;
  const auto is_combined = [](const Placement* placement) {
    return placement != nullptr && placement->kind != PlacementKind::Split;
  };
  if (std::ranges::any_of(placements, is_combined)) {
    const Placement* first = is_combined(placements[0]) ? placements[0] : placements[1];
    Placement combined = *first;
    combined.kind = std::max(first->kind, PlacementKind::Local);
    if (std::ranges::any_of(placements, has_split_dim)) combined.kind = PlacementKind::Mixed;
    return with_placement(std::move(result), &combined);
  }
  Placement kept;
  for (const std::size_t i : {0, 1}) {
    if (placements[i] == nullptr) continue;
    kept = *placements[i];
    // Here the last dimension is 1, and the one before it is 2.
    std::size_t from_end = own_shape(i == 0 ? a : b).size() - kept.dim;
    if (i == 1 && transposed) from_end = 3 - from_end;
    if (kept.from_shard || from_end == i + 1)
      return place_combined(op, std::move(result), kept, PlacementKind::Partial);
    kept.dim = own_shape(result).size() - from_end;
  }
  const bool is_stretched = own_shape(result)[kept.dim] != kept.own.length;
  return with_placement(std::move(result), is_stretched ? nullptr : &kept);
}

Tensor place_normalized(const char* op, Tensor result, const Tensor& x, std::size_t first) {
  const std::optional<std::size_t> dim = split_dim_of(x);
  if (!dim || *dim < first) return result;
  return place_combined(op, std::move(result), *placement_of(x), PlacementKind::Mixed);
}

// The ranks that share a shard each have their own loss, with its own weight. A collective on a
// value from their shards therefore makes the value whole, but not its gradient.
void place_communicated(const char* op, const Tensor& result, const Tensor& x) {
  require_unmixed(op, x);
  const Placement* placement = placement_of(x);
  const bool is_whole = placement == nullptr || !placement->from_shard || !result.requires_grad();
  const Placement local{.kind = PlacementKind::Local, .from_shard = true};
  with_placement(result, is_whole ? nullptr : &local);
}

}  // namespace lockstep::detail
