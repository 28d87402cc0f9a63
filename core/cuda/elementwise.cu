// The two CUDA kernels that run every elementwise op. One handles any strides. The other is for
// contiguous, aligned arrays, and loads 16 bytes at a time.

#include <lockstep/core/cuda/launch.cuh>
#include <lockstep/core/kernels/joint_layout.hpp>

namespace lockstep::detail::cuda {
namespace {

template <class T>
constexpr int kPackLength = 16 / sizeof(T);

/// Adjacent elements, aligned so that one instruction can load or store them all.
template <class T, int length>
struct alignas(sizeof(T) * length) Pack {
  T values[length];
};

/// A kernel's input: an array on the GPU, or `number` if `data` is null.
template <class T>
struct Input {
  const T* data;
  T number;

  __device__ T at(std::int64_t offset) const { return data != nullptr ? data[offset] : number; }

  __device__ Pack<T, kPackLength<T>> pack(std::int64_t index) const {
    using Whole = Pack<T, kPackLength<T>>;
    if (data != nullptr) return reinterpret_cast<const Whole*>(data)[index];
    Whole repeated;
    for (T& value : repeated.values) value = number;
    return repeated;
  }
};

template <class Function, class T, class Out>
__global__ void strided_kernel(JointLayout layout, Input<T> x, Input<T> y, Input<T> z, Out* out) {
  for (std::int64_t i = first_item(); i < layout.count; i += item_step()) {
    const JointLayout::PerArray at = layout.offsets_of(i);
    out[at[0]] = Function{}(x.at(at[1]), y.at(at[2]), z.at(at[3]));
  }
}

template <class Function, class T, class Out>
__global__ void dense_kernel(std::int64_t count, Input<T> x, Input<T> y, Input<T> z, Out* out) {
  constexpr int kLength = kPackLength<T>;
  const std::int64_t packs = count / kLength;
  for (std::int64_t i = first_item(); i < packs; i += item_step()) {
    const auto xs = x.pack(i);
    const auto ys = y.pack(i);
    const auto zs = z.pack(i);
    Pack<Out, kLength> results;
    for (int j = 0; j < kLength; ++j) {
      results.values[j] = Function{}(xs.values[j], ys.values[j], zs.values[j]);
    }
    reinterpret_cast<Pack<Out, kLength>*>(out)[i] = results;
  }
  // The first few threads handle the elements after the last whole pack.
  if (const std::int64_t i = packs * kLength + first_item(); i < count) {
    out[i] = Function{}(x.at(i), y.at(i), z.at(i));
  }
}

/// Whether `dense_kernel` can use this array. A view can start at any element, and a misaligned
/// 16-byte access is a fatal error on a GPU.
bool takes_packs(const Array& array) {
  return !array.defined() ||
         (array.is_contiguous() && reinterpret_cast<std::uintptr_t>(array.data()) % 16 == 0);
}

template <class Function, class T, class Out>
void launch_map(CudaBackend& backend, const std::array<Operand, 3>& operands, const Array& out) {
  const auto input = [&](int i) {
    return Input<T>{operands[i].is_number() ? nullptr : operands[i].array.data<T>(),
                    convert<T>(operands[i].number)};
  };
  const Array& x = operands[0].array;
  const Array& y = operands[1].array;
  const Array& z = operands[2].array;
  if (takes_packs(out) && takes_packs(x) && takes_packs(y) && takes_packs(z)) {
    launch_for_items(backend, divide_up(out.numel(), kPackLength<T>),
                     dense_kernel<Function, T, Out>, out.numel(), input(0), input(1), input(2),
                     out.data<Out>());
  } else {
    launch_for_items(backend, out.numel(), strided_kernel<Function, T, Out>,
                     JointLayout{&out, &x, &y, &z}, input(0), input(1), input(2), out.data<Out>());
  }
}

}  // namespace

void CudaBackend::map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                      const Array& out) {
  std::array<Operand, 3> operands;  // Those that the formula does not use stay the number 0.
  std::copy(inputs.begin(), inputs.end(), operands.begin());
  with_formula(formula, dtype, [&]<class Function, class T>(Function function, T zero) {
    launch_map<Function, T, decltype(function(zero, zero, zero))>(*this, operands, out);
  });
}

}  // namespace lockstep::detail::cuda
