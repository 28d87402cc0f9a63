#include <array>
#include <cmath>

#include <lockstep/core/kernels/as_3d.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::kernels {
namespace {

Backend& backend_of(const Array& array) { return backend(array.device()); }

/// Whether an elementwise kernel that writes `out` could overwrite an element of `in` before
/// reading it. That cannot happen if the two are the same view.
bool partly_overlaps(const Array& in, const Array& out) {
  return in.may_overlap(out) && !in.is_same_view(out);
}

/// Broadcasts `in` to the shape of `out`. It copies `in` first if writing `out` could overwrite it.
Array broadcast_input(const Array& in, const Array& out) {
  return partly_overlaps(in, out) ? clone(in).expand(out.shape()) : in.expand(out.shape());
}

/// Whether an elementwise kernel should write `out` in the order N, H, W, C, as its memory lies.
bool is_written_by_pixels(const Array& out) {
  return out.dim() == 4 && !out.is_contiguous() && is_channels_last(out);
}

/// Returns `shape` with sizes of 1 in front, so that it has the four dimensions of images.
Shape as_image_shape(Shape shape) {
  while (shape.size() < 4) shape = insert_dim(shape, 0, 1);
  return shape;
}

/// Views an array that broadcasts to images [N, C, H, W] as [N, H, W, C]. Channels-last images are
/// then contiguous, so the kernels take their fastest path.
Array by_pixels(const Array& array) {
  return array.expand(as_image_shape(array.shape())).permute({0, 2, 3, 1});
}

/// Like `as_3d`, for an index. The kernels accept a strided index, so it is seldom copied.
Array index_as_3d(const Array& index, std::size_t dim) {
  return reshape(index, shape_as_3d(index.shape(), dim, dim + 1));
}

/// Returns `array` as [batch, rows, columns]. It is copied unless its rows or its columns are
/// contiguous and do not overlap, which BLAS libraries require.
Array blas_operand(const Array& array) {
  Array batch = array.dim() == 3 ? array : array.expand({1, array.size(0), array.size(1)});
  const Strides& strides = batch.strides();
  const bool row_major = strides[2] == 1 && strides[1] >= batch.size(2);
  const bool column_major = strides[1] == 1 && strides[2] >= batch.size(1);
  if (!row_major && !column_major) batch = clone(batch);
  return batch;
}

/// Whether the functor has a bfloat16 kernel that can take these numbers. The kernel rounds them,
/// which only a functor that compares may do.
bool runs_in_bfloat16(const Formula& formula, std::span<const Operand> inputs) {
  const auto is_exact = [](const Operand& input) {
    return !input.is_number() || widen(convert<BFloat16>(input.number)) == input.number.real();
  };
  const auto runs = [&]<class F>(F /*functor*/) {
    return functors::kHasBFloat16Kernel<F> &&
           (functors::kCompares<F> || std::ranges::all_of(inputs, is_exact));
  };
  return std::visit(runs, formula.functor);
}

/// Does the work of `map`, once the dimensions are in the order in which to walk them.
void map_operands(const Formula& formula, DType dtype, std::span<const Operand> inputs,
                  const Array& out) {
  // A GPU converts between bfloat16 and float32 as it loads and stores. The CPU needs copies.
  const bool converts = !out.device().is_cpu();
  if (dtype == DType::BFloat16 && !runs_in_bfloat16(formula, inputs)) {
    if (out.dtype() != dtype || converts) return map_operands(formula, DType::Float32, inputs, out);
    const Array wide = Array::empty(out.shape(), DType::Float32, out.device());
    map_operands(formula, DType::Float32, inputs, wide);
    return copy(wide, out);
  }
  const auto dtype_for = [&](const Array& in) {
    return converts && widened(in.dtype()) == dtype ? in.dtype() : dtype;
  };
  const auto is_ready = [&](const Operand& input) {
    const Array& in = input.array;
    return input.is_number() ||
           (in.dtype() == dtype_for(in) && in.shape() == out.shape() && !partly_overlaps(in, out));
  };
  if (std::ranges::all_of(inputs, is_ready))
    return backend_of(out).map(formula, dtype, inputs, out);
  std::array<Operand, 3> prepared;
  std::size_t count = 0;
  for (const Operand& input : inputs) {
    prepared.at(count++) =
        is_ready(input) ? input : broadcast_input(to(input.array, dtype_for(input.array)), out);
  }
  backend_of(out).map(formula, dtype, {prepared.data(), count}, out);
}

/// Whether `number` lies in the range of `dtype`. It may still be rounded, or lose its fraction.
bool is_in_range(Scalar number, DType dtype) {
  const double real = number.real();
  switch (dtype) {
    case DType::UInt8: return real > -1 && real < 256;
    case DType::Int64:
      return !is_floating_point(number.dtype()) || (real >= -0x1p63 && real < 0x1p63);
    case DType::BFloat16:
    case DType::Float32: return std::isinf(real) || !std::isinf(convert<float>(real));
    default: return true;
  }
}

}  // namespace

void require_same_device(const char* op, const Array& a, const Array& b) {
  if (a.device() != b.device()) {
    fail("[{}] one tensor is on {} and another on {}; move one with to(device)", op, a.device(),
         b.device());
  }
}

void require_fits(const char* op, Scalar number, DType dtype) {
  if (!is_in_range(number, dtype)) {
    fail("[{}] a tensor of {} cannot hold {}; use another number, or a dtype that can", op, dtype,
         number.real());
  }
}

Array full(const Shape& shape, Scalar value, DType dtype, Device device) {
  Array out = Array::empty(shape, dtype, device);
  fill(value, out);
  return out;
}

void fill(Scalar value, const Array& out) {
  if (out.numel() > 0) backend_of(out).fill(value, out);
}

Array iota(std::int64_t count, Device device) {
  Array out = Array::empty({count}, DType::Int64, device);
  if (count > 0) backend_of(out).iota(out);
  return out;
}

Array from_host(const void* host, const Shape& shape, DType dtype, Device device) {
  Array out = Array::empty(shape, dtype, device);
  if (out.numel() > 0) backend_of(out).upload(host, out);
  return out;
}

void to_host(const Array& in, void* host) {
  if (in.numel() > 0) backend_of(in).download(contiguous(in), host);
}

void copy(const Array& in, const Array& out) {
  if (out.numel() == 0 || in.is_same_view(out)) return;
  if (is_written_by_pixels(out)) return copy(by_pixels(in), by_pixels(out));
  const Array local = to(in, in.dtype(), out.device());
  backend_of(out).copy(broadcast_input(local, out), out);
}

Array clone(const Array& in) {
  Array out = Array::empty_like(in);
  copy(in, out);
  return out;
}

Array contiguous(const Array& in) { return in.is_contiguous() ? in : clone(in); }

Array to(const Array& in, DType dtype, Device device) {
  // A copy between devices always goes through host memory.
  if (in.device() != device) {
    const Array staged = Array::empty(in.shape(), in.dtype());
    to_host(in, staged.data());
    return to(device.is_cpu() ? staged : from_host(staged.data(), in.shape(), in.dtype(), device),
              dtype);
  }
  if (in.dtype() == dtype) return in;
  Array out = empty_result(in.shape(), dtype, device, {&in});
  copy(in, out);
  return out;
}

Array reshape(const Array& in, const Shape& shape) {
  if (in.is_contiguous()) return in.with_shape(shape);
  if (std::optional<Array> view = in.view(shape)) return *std::move(view);
  return clone(in).with_shape(shape);
}

void map(const Formula& formula, DType dtype, std::initializer_list<Operand> inputs,
         const Array& out) {
  if (out.numel() == 0) return;
  if (!is_written_by_pixels(out)) return map_operands(formula, dtype, inputs, out);
  std::array<Operand, 3> permuted;
  std::size_t count = 0;
  for (const Operand& input : inputs)
    permuted.at(count++) = input.is_number() ? input : by_pixels(input.array);
  map_operands(formula, dtype, {permuted.data(), count}, by_pixels(out));
}

Array matmul(const Array& a, const Array& b, const Array& bias, Array out, bool then_relu) {
  const std::size_t last = a.dim() - 1;
  Shape shape = a.shape();
  shape[last] = b.size(last);
  if (!out.defined()) out = Array::empty(shape, a.dtype(), a.device());
  if (out.numel() == 0) return out;
  if (a.size(last) > 0) {
    if (!bias.is_contiguous()) return matmul(a, b, clone(bias), std::move(out), then_relu);
    backend_of(a).matmul(blas_operand(a), blas_operand(b), bias, then_relu,
                         as_3d(out, last - 1, last));
  } else if (bias.defined()) {
    copy(bias, out);
    if (then_relu) map({functors::Relu{}}, out.dtype(), {out}, out);
  } else {
    fill(0, out);
  }
  return out;
}

Array gather_rows(const Array& in, const Array& rows, BadIndex::Kind op) {
  Shape shape = in.shape();
  shape[0] = rows.numel();
  Array out = Array::empty(shape, in.dtype(), in.device());
  if (out.numel() == 0) return out;
  // Transposing the whole array is faster than copying many of its columns one by one.
  const bool takes_many = 8 * rows.numel() >= in.size(0) && in.size(0) > 0;
  const bool transposes = takes_many && !in.is_contiguous() && !in.select(0, 0).is_contiguous();
  backend_of(in).gather_rows(transposes ? clone(in) : in, contiguous(rows), out, op);
  return out;
}

Array gather(const Array& in, std::size_t dim, const Array& index) {
  Array out = Array::empty(index.shape(), in.dtype(), in.device());
  if (out.numel() > 0) backend_of(in).gather(as_3d(in, dim, dim + 1), index_as_3d(index, dim), out);
  return out;
}

Array scatter_add(const Array& in, std::size_t dim, const Array& index, const Shape& shape) {
  Array out = full(shape, 0, widened(in.dtype()), in.device());
  if (in.numel() > 0 && out.numel() > 0) {
    backend_of(in).scatter_add(as_3d(to(in, out.dtype()), dim, dim + 1), index_as_3d(index, dim),
                               as_3d(out, dim, dim + 1));
  }
  return out;
}

}  // namespace lockstep::detail::kernels
