// The two CUDA kernels that run every elementwise op. One handles any strides. The other moves
// packs, if each input is either contiguous or broadcast along the innermost dimension.

#include <lockstep/core/cuda/walk.cuh>

namespace lockstep::detail::cuda {
namespace {

/// A kernel's input: an array on the GPU, or `number` if `data` is null. A kernel that computes in
/// float32 also takes a bfloat16 array, and widens its elements in registers.
template <class T>
struct Input {
  __device__ T at(std::int64_t offset) const {
    if (data == nullptr) return number;
    if constexpr (std::is_same_v<T, float>) {
      if (is_bfloat16) return widen(static_cast<const BFloat16*>(data)[offset]);
    }
    return static_cast<const T*>(data)[offset];
  }

  template <int length>
  __device__ Pack<T, length> pack(std::int64_t offset) const {
    if (repeats) return repeat<length>(at(offset));
    if constexpr (std::is_same_v<T, float>) {
      if (is_bfloat16)
        return convert_pack<T>(load_pack<length>(static_cast<const BFloat16*>(data) + offset));
    }
    return load_pack<length>(static_cast<const T*>(data) + offset);
  }

  const void* data;
  T number;
  bool is_bfloat16;
  bool repeats;  ///< Whether it stays the same along the innermost dimension.
};

/// A kernel's output. A float32 result may be rounded to a bfloat16 array.
template <class T>
struct Output {
  template <int length>
  __device__ void store(std::int64_t offset, const Pack<T, length>& results) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_bfloat16)
        return store_pack(static_cast<BFloat16*>(data) + offset, convert_pack<BFloat16>(results));
    }
    store_pack(static_cast<T*>(data) + offset, results);
  }

  void* data;
  bool is_bfloat16;
};

template <class Function, class T, class Out>
__global__ void strided_map_kernel(Walk<4> walk, Input<T> x, Input<T> y, Input<T> z,
                                   Output<Out> out) {
  for (std::int64_t i = first_item(); i < walk.elements; i += item_step()) {
    const auto at = walk.offsets_of(i);
    out.store(at[0], repeat<1, Out>(Function{}(x.at(at[1]), y.at(at[2]), z.at(at[3]))));
  }
}

template <class Function, class T, class Out>
__global__ void packed_map_kernel(Walk<4> walk, Input<T> x, Input<T> y, Input<T> z,
                                  Output<Out> out) {
  constexpr int kLength = kPackLength<T>;
  for (std::int64_t i = first_item(); i < walk.packs; i += item_step()) {
    const auto at = walk.offsets_of(i);
    const auto xs = x.template pack<kLength>(at[1]);
    const auto ys = y.template pack<kLength>(at[2]);
    const auto zs = z.template pack<kLength>(at[3]);
    Pack<Out, kLength> results;
#pragma unroll
    for (int j = 0; j < kLength; ++j)
      results.values[j] = Function{}(xs.values[j], ys.values[j], zs.values[j]);
    out.store(at[0], results);
  }
  if (const std::int64_t i = walk.leftover(kLength); i < walk.elements) {
    const auto element = [i](const Input<T>& in) { return in.at(in.repeats ? 0 : i); };
    out.store(i, repeat<1, Out>(Function{}(element(x), element(y), element(z))));
  }
}

template <class T, class Out>
using MapKernel = void (*)(Walk<4>, Input<T>, Input<T>, Input<T>, Output<Out>);

/// It takes the kernels as arguments, so that it is not compiled again for each functor.
template <class T, class Out>
void launch_map(CudaBackend& backend, MapKernel<T, Out> packed, MapKernel<T, Out> strided,
                const std::array<Operand, 3>& operands, const Array& out) {
  const JointLayout layout{&out, &operands[0].array, &operands[1].array, &operands[2].array};
  bool takes_packs = lies_in_packs(layout, 0, out, kPackLength<T>);
  std::array<Input<T>, 3> in;
  for (int i = 0; i < 3; ++i) {
    const Array& array = operands[i].array;
    in[i] = {array.data(), convert<T>(operands[i].number), array.dtype() == DType::BFloat16,
             layout.strides[0][i + 1] == 0};
    takes_packs =
        takes_packs && (in[i].repeats || lies_in_packs(layout, i + 1, array, kPackLength<T>));
  }
  const int length = takes_packs ? kPackLength<T> : 1;
  launch_for_items(backend, divide_up(layout.count, length), takes_packs ? packed : strided,
                   Walk<4>(layout, length), in[0], in[1], in[2],
                   Output<Out>{out.data(), out.dtype() == DType::BFloat16});
}

}  // namespace

void CudaBackend::map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                      const Array& out) {
  std::array<Operand, 3> operands;  // Those that the formula does not use stay the number 0.
  std::copy(inputs.begin(), inputs.end(), operands.begin());
  with_formula(formula, dtype, [&]<class Function, class T>(Function function, T zero) {
    using Out = decltype(function(zero, zero, zero));
    launch_map<T, Out>(*this, packed_map_kernel<Function, T, Out>,
                       strided_map_kernel<Function, T, Out>, operands, out);
  });
}

}  // namespace lockstep::detail::cuda
