#include <array>

#include <lockstep/core/backend.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::kernels {
namespace {

Backend& backend_of(const Array& array) { return backend(array.device()); }

/// `in` broadcast to `out`, and copied first if writing `out` would change it half-way.
Array readable_while_writing(const Array& in, const Array& out) {
  const bool at_risk = in.may_overlap(out) && !in.is_same_view(out);
  return (at_risk ? clone(in) : in).expand(out.shape());
}

/// `in` as contiguous [outer, n, inner], where n spans the dimensions [first, last).
Array around(const Array& in, std::size_t first, std::size_t last) {
  Shape shape{1, 1, 1};
  for (std::size_t d = 0; d < in.dim(); ++d) shape[(d >= first) + (d >= last)] *= in.size(d);
  return reshape(contiguous(in), shape);
}

/// BLAS libraries take rows or columns that are dense and do not overlap.
Array blas_operand(const Array& matrix) {
  const Strides& strides = matrix.strides();
  const bool row_major = strides[1] == 1 && strides[0] >= matrix.size(1);
  const bool column_major = strides[0] == 1 && strides[1] >= matrix.size(0);
  return row_major || column_major ? matrix : clone(matrix);
}

}  // namespace

void require_same_device(const char* op, const Array& a, const Array& b) {
  if (a.device() != b.device()) {
    fail("[{}] one tensor is on {} and another on {}; move one with to(device)", op, a.device(),
         b.device());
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
  const Array local = to(in, in.dtype(), out.device());
  backend_of(out).copy(readable_while_writing(local, out), out);
}

Array clone(const Array& in) {
  Array out = Array::empty_like(in);
  copy(in, out);
  return out;
}

Array contiguous(const Array& in) { return in.is_contiguous() ? in : clone(in); }

Array to(const Array& in, DType dtype, Device device) {
  if (in.device() != device) {
    const Array staged = Array::empty(in.shape(), in.dtype());
    to_host(in, staged.data());
    return to(device.is_cpu() ? staged : from_host(staged.data(), in.shape(), in.dtype(), device),
              dtype);
  }
  if (in.dtype() == dtype) return in;
  Array out = Array::empty(in.shape(), dtype, device);
  copy(in, out);
  return out;
}

Array reshape(const Array& in, const Shape& shape) {
  if (std::optional<Array> view = in.view(shape)) return *std::move(view);
  return clone(in).with_layout({shape, contiguous_strides(shape), 0});
}

void map(const Formula& formula, DType dtype, std::initializer_list<Operand> inputs,
         const Array& out) {
  if (out.numel() == 0) return;
  std::array<Operand, 3> prepared;
  std::size_t count = 0;
  for (const Operand& input : inputs) {
    prepared.at(count++) =
        input.is_number() ? input : readable_while_writing(to(input.array, dtype), out);
  }
  backend_of(out).map(formula, dtype, {prepared.data(), count}, out);
}

Array sum_to(const Array& in, const Shape& shape) {
  if (in.shape() == shape) return in;
  const std::size_t lead = in.dim() - shape.size();
  const auto is_summed = [&](std::size_t d) { return d < lead || shape[d - lead] != in.size(d); };

  // The kernel sums one block of dimensions, so gather the summed ones behind the first of them.
  Dims order;
  std::size_t first = 0;
  for (; first < in.dim() && !is_summed(first); ++first) order.push_back(std::ssize(order));
  for (std::size_t d = first; d < in.dim(); ++d) {
    if (is_summed(d)) order.push_back(static_cast<std::int64_t>(d));
  }
  const std::size_t last = order.size();
  for (std::size_t d = first; d < in.dim(); ++d) {
    if (!is_summed(d)) order.push_back(static_cast<std::int64_t>(d));
  }

  Array out =
      Array::empty(shape, is_floating_point(in.dtype()) ? in.dtype() : DType::Int64, in.device());
  if (in.numel() == 0) {
    fill(0, out);
  } else {
    backend_of(in).sum(around(in.permute(order), first, last), out);
  }
  return out;
}

Array argmax(const Array& in, std::size_t dim) {
  Array out = Array::empty(without_dim(in.shape(), dim), DType::Int64, in.device());
  if (out.numel() > 0) backend_of(in).argmax(around(in, dim, dim + 1), out);
  return out;
}

Array matmul(const Array& a, const Array& b, const Array& bias, Array out) {
  if (!out.defined()) out = Array::empty({a.size(0), b.size(1)}, a.dtype(), a.device());
  if (out.numel() == 0) return out;
  if (a.size(1) > 0) {
    backend_of(a).matmul(blas_operand(a), blas_operand(b), bias.defined() ? contiguous(bias) : bias,
                         out);
  } else if (bias.defined()) {
    copy(bias, out);
  } else {
    fill(0, out);
  }
  return out;
}

Array gather_rows(const Array& in, const Array& rows) {
  Shape shape = in.shape();
  shape[0] = rows.numel();
  Array out = Array::empty(shape, in.dtype(), in.device());
  if (out.numel() > 0) backend_of(in).gather_rows(in, contiguous(rows), out);
  return out;
}

CrossEntropy cross_entropy(const Array& logits, const Array& labels, bool with_slopes) {
  CrossEntropy out{Array::empty(labels.shape(), logits.dtype(), logits.device()),
                   with_slopes ? Array::empty_like(logits) : Array{}};
  if (labels.numel() > 0) {
    backend_of(logits).cross_entropy(contiguous(logits), contiguous(labels), out.losses,
                                     out.slopes);
  }
  return out;
}

void sgd_step(const SgdRule<double>& rule, std::span<const SgdSlot> slots) {
  while (!slots.empty()) {
    const Device device = slots[0].parameter.device();
    std::size_t count = 1;
    while (count < slots.size() && slots[count].parameter.device() == device) ++count;
    backend(device).sgd_step(rule, slots.first(count));
    slots = slots.subspan(count);
  }
}

}  // namespace lockstep::detail::kernels
