// x[mask]. The host must know the size of the result, so it reads the mask and lists the positions.

#include <algorithm>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

constexpr const char* kMaskOp = "x[mask]";

void require_mask_for(const Array& x, const Array& mask) {
  if (mask.dtype() != DType::Bool) {
    fail("[{}] the mask is {}; it must be bool, and index_select takes positions", kMaskOp,
         mask.dtype());
  }
  if (mask.dim() > x.dim() ||
      !std::equal(mask.shape().begin(), mask.shape().end(), x.shape().begin())) {
    fail("[{}] the mask has shape {}, which is not how shape {} begins", kMaskOp, mask.shape(),
         x.shape());
  }
  // As in PyTorch, a mask on the CPU suits a tensor on any device.
  if (!mask.device().is_cpu()) kernels::require_same_device(kMaskOp, x, mask);
}

Array positions_of_true(const std::vector<std::uint8_t>& flags, Device device) {
  const std::int64_t count = std::ssize(flags) - std::ranges::count(flags, 0);
  const Array positions = Array::empty({count}, DType::Int64);
  // Each position is written, and kept only if its flag is set. A branch would be mispredicted.
  auto* const next = positions.data<std::int64_t>();
  for (std::int64_t i = 0, found = 0; found < count; found += flags[i++] != 0 ? 1 : 0)
    next[found] = i;
  return kernels::to(positions, DType::Int64, device);
}

/// Each chosen row gets its row of the gradient, and every other gets zeros. That is a gather from
/// the gradient, with a row of zeros put before it: the j-th chosen row takes row j.
void masked_rows_backward(BackwardStep& step) {
  const Tensor& grad = step.grad();
  const Tensor mask = step.saved(0).flatten().to(grad.device());
  Shape one_row = grad.shape();
  one_row[0] = 1;
  const Tensor padded = cat({zeros(one_row, {grad.dtype(), grad.device()}), grad});
  step.give(0, padded.index_select(0, mask.cumsum(0) * mask).view(step.input_shape(0)));
}

}  // namespace

MaskedCopy Tensor::operator[](const Tensor& mask) const {
  const Array& x = array_of(kMaskOp, *this);
  const Array& flags = array_of(kMaskOp, mask);
  require_mask_for(x, flags);
  Shape as_rows{flags.numel()};
  for (std::size_t d = flags.dim(); d < x.dim(); ++d) as_rows.push_back(x.size(d));
  const std::vector<std::uint8_t> on_host = mask.to_vector<std::uint8_t>();
  const Array chosen =
      kernels::gather_rows(kernels::reshape(x, as_rows), positions_of_true(on_host, x.device()));
  const Tensor result = record(kMaskOp, chosen, {this}, {flags}, masked_rows_backward);
  inherit_rows(result, &mask);
  impl_of(kMaskOp, result).is_masked = true;
  note_masked_rows(result, *this, mask, on_host);

  const Placement* placement = placement_of(*this);
  if (!has_split_dim(placement) || placement->dim < flags.dim())
    return place_reduced(kMaskOp, result, *this, {});
  // The mask has left the split dimension alone, and has merged some of those before it.
  Placement moved = *placement;
  moved.dim = moved.dim + 1 - flags.dim();
  return with_placement(result, &moved);
}

}  // namespace lockstep
