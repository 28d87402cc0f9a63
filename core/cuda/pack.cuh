#pragma once

// A thread that moves several adjacent elements with one instruction keeps more bytes in flight,
// and spends less on indices. A kernel needs both to reach the memory's bandwidth.

#include <cstring>

#include <lockstep/core/cuda/launch.cuh>

namespace lockstep::detail::cuda {

/// The number of elements in the widest access, which is 16 bytes.
template <class T>
constexpr int kPackLength = 16 / sizeof(T);

/// Adjacent elements, aligned so that one instruction can load or store them all.
template <class T, int length>
struct alignas(sizeof(T) * length < 16 ? sizeof(T) * length : 16) Pack {
  LOCKSTEP_HOST_DEVICE const T& operator[](int i) const { return values[i]; }

  T values[length];
};

/// Whether a pack can start at the array's first element. A view can start at any element, and a
/// misaligned access is a fatal error on a GPU.
inline bool is_aligned_for(int length, const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data()) % (length * element_size(array.dtype())) ==
         0;
}

template <int length, class T>
LOCKSTEP_HOST_DEVICE Pack<T, length> load_pack(const T* first) {
  return *reinterpret_cast<const Pack<T, length>*>(first);
}

/// `first` must point to global memory.
template <class T, int length>
LOCKSTEP_HOST_DEVICE void store_pack(T* first, const Pack<T, length>& pack) {
#ifdef __CUDA_ARCH__
  // nvcc splits some assignments of packs into a store for each element. It keeps this one whole.
  if constexpr (length > 1 && (sizeof(pack) == 8 || sizeof(pack) == 16)) {
    std::conditional_t<sizeof(pack) == 8, uint2, uint4> words;
    std::memcpy(&words, &pack, sizeof(pack));
    __stwb(reinterpret_cast<decltype(words)*>(first), words);
  } else
#endif
    *reinterpret_cast<Pack<T, length>*>(first) = pack;
}

template <int length, class T>
__device__ Pack<T, length> repeat(T value) {
  Pack<T, length> pack;
  for (T& each : pack.values) each = value;
  return pack;
}

template <class To, class From, int length>
__device__ Pack<To, length> convert_pack(const Pack<From, length>& from) {
  Pack<To, length> to;
  for (int i = 0; i < length; ++i) to.values[i] = convert<To>(from.values[i]);
  return to;
}

}  // namespace lockstep::detail::cuda
