// The CPU kernels that fill and copy arrays.

#include <cstring>
#include <numeric>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/strided_loop.hpp>

namespace lockstep::detail::cpu {
namespace {

/// Copies and converts `length` elements. The steps are the strides of the two sides.
template <class To, class From>
void copy_run(const From* in, std::int64_t in_step, To* out, std::int64_t out_step,
              std::int64_t length) {
  if (in_step != 1 || out_step != 1) {
    for (std::int64_t i = 0; i < length; ++i) out[i * out_step] = convert<To>(in[i * in_step]);
  } else if constexpr (std::is_same_v<To, From>) {
    std::memcpy(out, in, length * sizeof(To));
  } else {
    vectorized([=] {
#pragma omp simd
      for (std::int64_t i = 0; i < length; ++i) out[i] = convert<To>(in[i]);
    });
  }
}

}  // namespace

void CpuBackend::upload(const void* host, const Array& out) {
  std::memcpy(out.data(), host, out.bytes());
}

void CpuBackend::download(const Array& in, void* host) { std::memcpy(host, in.data(), in.bytes()); }

void CpuBackend::fill(Scalar value, const Array& out) {
  const StridedLoop loop{&out};
  with_type(out.dtype(), [&]<class T>(T /*zero*/) {
    const T element = convert<T>(value);
    T* const first = out.data<T>();
    loop.for_each_run([&](const StridedLoop::PerArray& at, std::int64_t length) {
      T* run = first + at[0];
      if (loop.step()[0] == 1) {
        vectorized([=] { std::fill_n(run, length, element); });
      } else {
        copy_run(&element, 0, run, loop.step()[0], length);
      }
    });
  });
}

void CpuBackend::iota(const Array& out) {
  std::iota(out.data<std::int64_t>(), out.data<std::int64_t>() + out.numel(), std::int64_t{0});
}

void CpuBackend::copy(const Array& in, const Array& out) {
  const StridedLoop loop{&out, &in};
  with_type(out.dtype(), [&]<class To>(To /*zero*/) {
    with_type(in.dtype(), [&]<class From>(From /*zero*/) {
      const From* from = in.data<From>();
      To* to = out.data<To>();
      loop.for_each_run([&](const StridedLoop::PerArray& at, std::int64_t length) {
        copy_run(from + at[1], loop.step()[1], to + at[0], loop.step()[0], length);
      });
    });
  });
}

}  // namespace lockstep::detail::cpu
