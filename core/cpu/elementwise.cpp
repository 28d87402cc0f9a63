// The CPU loop that runs every elementwise op.
//
// Each functor is compiled only for contiguous rows. Strided and broadcast operands are copied
// through small contiguous buffers. So every case is vectorised, and a new functor adds little
// machine code.

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/cpu/strided_loop.hpp>

namespace lockstep::detail::cpu {
namespace {

constexpr std::int64_t kBufferLength = 512;

template <class T, class Out>
using DenseRow = void (*)(const T* x, const T* y, const T* z, Out* out, std::int64_t length);

template <class Function, class T, class Out>
void dense_row(const T* x, const T* y, const T* z, Out* out, std::int64_t length) {
  vectorized([=] {
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) out[i] = Function{}(x[i], y[i], z[i]);
  });
}

/// Reads one run of an operand in contiguous chunks. It copies to a buffer unless the stride is 1.
template <class T>
class DenseReader {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): `read` fills what it hands out.
  DenseReader(const T* run, std::int64_t step) : run_(run), step_(step) {}

  /// Returns elements [start, start + length). Calls must go in order from 0, because a broadcast
  /// operand fills the buffer only at the first.
  const T* read(std::int64_t start, std::int64_t length) {
    if (step_ == 1) return run_ + start;
    if (step_ != 0) {
      for (std::int64_t i = 0; i < length; ++i) buffer_[i] = run_[(start + i) * step_];
    } else if (start == 0) {
      std::fill_n(buffer_.data(), length, *run_);
    }
    return buffer_.data();
  }

 private:
  const T* run_;
  std::int64_t step_;
  std::array<T, kBufferLength> buffer_;
};

template <class T, class Out>
void map_runs(DenseRow<T, Out> row, std::span<const Operand> inputs, const Array& out) {
  // A formula with fewer than three inputs ignores the rest, so pass the first input again.
  const auto input = [&](std::size_t i) -> const Operand& {
    return inputs[i < inputs.size() ? i : 0];
  };
  std::array<T, 3> numbers{};
  std::array<const T*, 3> first{};
  for (std::size_t i = 0; i < 3; ++i) {
    numbers[i] = convert<T>(input(i).number);
    first[i] = input(i).is_number() ? &numbers[i] : input(i).array.template data<T>();
  }

  const StridedLoop loop{&out, &input(0).array, &input(1).array, &input(2).array};
  const StridedLoop::PerArray& step = loop.step();
  Out* const results = out.data<Out>();
  // If every array has stride 1, no buffers are needed.
  if (std::ranges::count(step.values, 1) == JointLayout::kMaxArrays) {
    return loop.for_each_run([&](const StridedLoop::PerArray& at, std::int64_t length) {
      row(first[0] + at[1], first[1] + at[2], first[2] + at[3], results + at[0], length);
    });
  }
  loop.for_each_run([&](const StridedLoop::PerArray& at, std::int64_t run_length) {
    DenseReader<T> x(first[0] + at[1], step[1]);
    DenseReader<T> y(first[1] + at[2], step[2]);
    DenseReader<T> z(first[2] + at[3], step[3]);
    std::array<Out, kBufferLength> buffer;
    for (std::int64_t start = 0; start < run_length; start += kBufferLength) {
      const std::int64_t length = std::min(kBufferLength, run_length - start);
      Out* target = results + at[0] + start * step[0];
      row(x.read(start, length), y.read(start, length), z.read(start, length),
          step[0] == 1 ? target : buffer.data(), length);
      if (step[0] == 1) continue;
      for (std::int64_t i = 0; i < length; ++i) target[i * step[0]] = buffer[i];
    }
  });
}

}  // namespace

void CpuBackend::map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                     const Array& out) {
  with_formula(formula, dtype, [&]<class Function, class T>(Function function, T zero) {
    using Out = decltype(function(zero, zero, zero));
    map_runs<T, Out>(dense_row<Function, T, Out>, inputs, out);
  });
}

}  // namespace lockstep::detail::cpu
