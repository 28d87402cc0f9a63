// Padding. A constant border takes one copy. The other modes are made of slices and `cat`.

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/ops/image_layout.hpp>
#include <lockstep/core/kernels/channels_last.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// What is added to the two ends of one dimension. A negative amount is cut off.
struct Border {
  std::int64_t cut_before() const { return std::max<std::int64_t>(-before, 0); }
  std::int64_t cut_after() const { return std::max<std::int64_t>(-after, 0); }
  /// Returns how many of `size` positions are not cut off.
  std::int64_t kept(std::int64_t size) const { return size - cut_before() - cut_after(); }

  std::size_t dim;
  std::int64_t before, after;
};

void check_border(const Border& border, const Shape& shape, PadMode mode) {
  const auto& [dim, before, after] = border;
  const std::int64_t size = shape[dim];
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    fail("[pad] dimension {} of shape {} cannot be padded by {} and {}; {}", border.dim, shape,
         border.before, border.after, rule);
  };
  const std::int64_t widest = std::max(before, after);
  require(widest < std::int64_t{1} << 60, "the result would be too large");
  require(before >= -size && after >= -size && border.kept(size) >= 0,
          "that cuts off more than there is");
  if (widest <= 0) return;
  if (mode == PadMode::Reflect) require(widest < size, "a reflection must be below the size");
  if (mode == PadMode::Replicate) require(size > 0, "there is no edge to replicate");
  if (mode == PadMode::Circular)
    require(widest <= border.kept(size), "circular padding may wrap around only once");
}

Tensor pad_with_constant(const Tensor& x, std::vector<Border> borders, Scalar value) {
  Array kept = array_of("pad", x);
  Shape shape = kept.shape();
  for (const Border& border : borders) shape[border.dim] += border.before + border.after;
  const Array result = has_adjacent_channels(kept)
                           ? empty_channels_last(shape, kept.dtype(), kept.device())
                           : Array::empty(shape, kept.dtype(), kept.device());
  Array inside = result;
  for (const Border& border : borders) {
    const std::int64_t length = border.kept(kept.size(border.dim));
    const std::int64_t first = border.before + border.cut_before();
    if (border.before > 0) kernels::fill(value, inside.slice(border.dim, 0, first));
    if (border.after > 0)
      kernels::fill(value, inside.slice(border.dim, first + length, border.after));
    kept = kept.slice(border.dim, border.cut_before(), length);
    inside = inside.slice(border.dim, first, length);
  }
  kernels::copy(kept, inside);

  // Backward cuts off what was added, and puts zeros where something was cut off.
  for (Border& border : borders) border = {border.dim, -border.before, -border.after};
  return record("pad", result, {&x}, {}, [borders = std::move(borders)](BackwardStep& step) {
    step.give(0, pad_with_constant(step.grad(), borders, 0));
  });
}

/// Returns the `amount` positions that go before the start of `x` along `dim`, or after its end.
Tensor border_from(const Tensor& x, std::int64_t dim, std::int64_t amount, bool is_start,
                   PadMode mode) {
  if (mode == PadMode::Circular) return is_start ? x.slice(dim, -amount) : x.slice(dim, 0, amount);
  if (mode == PadMode::Replicate) {
    Shape shape = x.shape();
    shape[dim] = amount;
    return (is_start ? x.slice(dim, 0, 1) : x.slice(dim, -1)).expand(shape);
  }
  Tensor strip = is_start ? x.slice(dim, 1, amount + 1) : x.slice(dim, -amount - 1, -1);
  if (amount == 1) return strip;
  return strip.index_select(dim, amount - 1 - wrap(kernels::iota(amount, x.device())));
}

Tensor pad_from_elements(Tensor x, const std::vector<Border>& borders, PadMode mode) {
  for (const Border& border : borders) {
    const auto dim = static_cast<std::int64_t>(border.dim);
    const Tensor kept = x.slice(dim, border.cut_before(), x.size(dim) - border.cut_after());
    // As in PyTorch, only circular padding takes its elements from what is left after cutting.
    const Tensor& source = mode == PadMode::Circular ? kept : x;
    std::vector<Tensor> parts;
    if (border.before > 0) parts.push_back(border_from(source, dim, border.before, true, mode));
    parts.push_back(kept);
    if (border.after > 0) parts.push_back(border_from(source, dim, border.after, false, mode));
    x = cat(parts, dim);
  }
  return x;
}

}  // namespace

Tensor Tensor::pad(const std::vector<std::int64_t>& amounts, const PadOptions& options) const {
  const Array& array = array_of("pad", *this);
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * array.dim()) {
    fail("[pad] there are {} amounts for shape {}; give a pair for each of the last dimensions",
         amounts.size(), array.shape());
  }
  if (options.mode != PadMode::Constant && options.value.real() != 0)
    fail("[pad] the value is {}, but only PadMode::Constant takes one", options.value.real());
  kernels::require_fits("pad", options.value, array.dtype());

  const std::optional<std::size_t> split = split_dim_of(*this);
  std::vector<Border> borders;
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const Border border{array.dim() - 1 - i / 2, amounts[i], amounts[i + 1]};
    if (border.before == 0 && border.after == 0) continue;
    check_border(border, array.shape(), options.mode);
    if (split == border.dim) {
      fail(
          "[pad] dimension {} is split over the ranks; make it whole first, with gather_output or "
          "dist::differentiable::all_gather",
          border.dim);
    }
    borders.push_back(border);
  }

  if (options.mode != PadMode::Constant && !borders.empty())
    return pad_from_elements(*this, borders, options.mode);
  Tensor result = pad_with_constant(*this, borders, options.value);
  if (!has_split_dim(placement_of(*this))) return result;
  return with_placement(result, split ? placement_of(*this) : nullptr);
}

}  // namespace lockstep
