#include <lockstep/autograd/batch_rows.hpp>
#include <lockstep/autograd/masked_rows.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

Tensor dropout(const Tensor& input, double p, bool training) {
  const Array& x = array_of("dropout", input);
  if (!(p >= 0 && p <= 1)) fail("[dropout] p is {}; it must lie in [0, 1]", p);
  if (!is_floating_point(x.dtype()))
    fail("[dropout] the input is {}; it must be floating-point", x.dtype());
  if (!training || p == 0) return input;
  // The mask is drawn for samples in dimension 0. If they lie elsewhere, as in [length, batch,
  // width], bring them there first.
  if (const std::int64_t rows = rows_dim(input); rows > 0)
    return dropout(input.transpose(0, rows), p, true).transpose(0, rows).contiguous();
  require_unmasked_rows("dropout", input);
  if (has_split_dim(placement_of(input))) {
    return apply_to_whole("dropout", input, /*gather=*/false,
                          [p](const Tensor& whole) { return dropout(whole, p, true); });
  }
  const DropoutMask mask = DropoutMask::next(x.numel(), x.dim() > 0 ? x.size(0) : 1, p);
  // Backward applies the same mask to the gradient. The kernel computes it again from its key.
  const auto drop = [mask](const Array& in) {
    // The kernel takes channels-last images as they are, unless the mask's samples cut across them.
    const bool as_it_is =
        keeps_channels_last(in) && mask.sample_elements % (in.numel() / in.size(0)) == 0;
    const Array dense = as_it_is ? in : kernels::contiguous(in);
    Array out = empty_result(in.shape(), in.dtype(), in.device(), {&dense});
    if (out.numel() > 0) backend(in.device()).dropout({mask}, dense, out);
    return out;
  };
  return record_linear("dropout", input, drop, drop);
}

}  // namespace lockstep
