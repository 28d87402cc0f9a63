// The CUDA kernel of dropout.

#include <lockstep/core/cuda/divisor.hpp>
#include <lockstep/core/cuda/pack.cuh>

namespace lockstep::detail::cuda {
namespace {

/// Channels-last images have `pixels` pixels of `channels` channels, and anything else is taken to
/// have one pixel. An element has the position that it would have in a contiguous array, so the
/// mask is the same. `length` divides the number of channels.
template <class T, int length>
__global__ void dropout_kernel(DynamicArg<DropoutMask> dynamic_mask, std::int64_t count,
                               Divisor pixels, Divisor channels, const T* in, T* out) {
  const DropoutMask mask = dynamic_mask.get();
  for (std::int64_t i = first_item() * length; i < count; i += item_step() * length) {
    const auto [row, channel] = channels.divide(i);
    const auto [image, pixel] = pixels.divide(row);
    const std::int64_t at = (image * channels.value() + channel) * pixels.value() + pixel;
    std::int64_t sample = at / mask.sample_elements;
    std::int64_t within = at - sample * mask.sample_elements;
    Pack<T, length> pack = load_pack<length>(in + i);
    for (T& value : pack.values) {
      value = mask.apply(value, mask.start_of(sample) + within);
      // An image lies inside one sample, so only steps of 1 can reach the end of a sample.
      within += pixels.value();
      sample += within == mask.sample_elements ? 1 : 0;
      within = within == mask.sample_elements ? 0 : within;
    }
    store_pack(out + i, pack);
  }
}

}  // namespace

void CudaBackend::dropout(const DynamicArg<DropoutMask>& mask, const Array& in, const Array& out) {
  const std::int64_t pixels = in.is_contiguous() ? 1 : in.size(2) * in.size(3);
  const std::int64_t channels = in.is_contiguous() ? in.numel() : in.size(1);
  with_type(in.dtype(), [&]<class T>(T /*zero*/) {
    if constexpr (!std::is_integral_v<T>) {
      constexpr int kLength = kPackLength<T>;
      const bool takes_packs =
          channels % kLength == 0 && is_aligned_for(kLength, in) && is_aligned_for(kLength, out);
      launch_for_items(*this, in.numel() / (takes_packs ? kLength : 1),
                       takes_packs ? dropout_kernel<T, kLength> : dropout_kernel<T, 1>, mask,
                       in.numel(), Divisor(pixels), Divisor(channels), in.data<T>(), out.data<T>());
    }
  });
}

}  // namespace lockstep::detail::cuda
