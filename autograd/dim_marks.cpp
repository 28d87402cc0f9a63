#include <algorithm>

#include <lockstep/autograd/dim_marks.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/masked_rows.hpp>

namespace lockstep::detail {
namespace {

/// Returns the number of leading dimensions in which two shapes agree.
std::int64_t common_leading_dims(const Shape& a, const Shape& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

/// Returns the outermost dimension of `to` that a reshape makes of dimension `dim` of `from`.
std::int64_t dim_after_reshape(const Shape& from, const Shape& to, std::int64_t dim) {
  if (dim < common_leading_dims(from, to)) return dim;
  if (from[dim] == 0) return std::ranges::find(to, 0) - to.begin();
  std::int64_t outer = 1;
  for (std::int64_t d = 0; d < dim; ++d) outer *= from[d];
  std::int64_t covered = 1;
  for (std::int64_t d = 0; d < std::ssize(to); ++d) {
    covered *= to[d];
    if (covered > outer || (covered == outer && from[dim] == 1)) return d;
  }
  return -1;
}

}  // namespace

DimMarks operator|(const DimMarks& a, const DimMarks& b) {
  return {.chosen = static_cast<DimSet>(a.chosen | b.chosen),
          .noise = static_cast<DimSet>(a.noise | b.noise),
          .samples = static_cast<DimSet>(a.samples | b.samples),
          .is_uneven = a.is_uneven || b.is_uneven,
          .is_shared = a.is_shared || b.is_shared,
          .entries_per_sample = std::max(a.entries_per_sample, b.entries_per_sample)};
}

DimMarks dim_marks_of(const Tensor* tensor) {
  if (tensor == nullptr || !tensor->defined()) return {};
  const TensorImpl& impl = *TensorAccess::impl(*tensor);
  DimMarks marks = impl.dim_marks;
  if (marks.is_empty()) return {};
  // Entries that have been gathered from all ranks are no longer those of a part.
  if (impl.rows == BatchRows::Mixed || impl.rows == BatchRows::Sample) marks.chosen = 0;
  if (is_share_of_batch(impl.rows) || (marks.chosen | marks.samples) != 0) marks.noise = 0;
  if (marks.chosen == 0) {
    marks.is_uneven = false;
    marks.entries_per_sample = 0;
  }
  if (marks.noise == 0) marks.is_shared = false;
  return marks;
}

void set_dim_marks(const Tensor& tensor, const DimMarks& marks) {
  TensorAccess::impl(tensor)->dim_marks = marks;
}

void keep_dim_marks(const Tensor& result, const Tensor* input) {
  const DimMarks marks = dim_marks_of(input);
  if (marks.is_empty()) return;
  const std::int64_t kept = result.dim() == input->dim()
                                ? result.dim()
                                : common_leading_dims(input->shape(), result.shape());
  set_dim_marks(result, marks.moved([kept](std::int64_t d) { return d < kept ? d : -1; }));
}

void reshape_dim_marks(const Tensor& result, const Tensor& input) {
  const DimMarks marks = dim_marks_of(&input);
  if (marks.is_empty()) return;
  // Evenly chosen entries may be split into [samples, entries], even if there is only one sample.
  const bool keeps_first = marks.chosen != 0 && !marks.is_uneven && result.dim() > 0;
  set_dim_marks(result, marks.moved([&](std::int64_t d) {
    return d == 0 && keeps_first ? 0 : dim_after_reshape(input.shape(), result.shape(), d);
  }));
}

void join_dim_marks(const char* op, const Tensor& result, std::span<const Tensor* const> inputs,
                    DimSet unpaired) {
  const auto has_marks = [](const Tensor* input) { return !dim_marks_of(input).is_empty(); };
  if (std::ranges::none_of(inputs, has_marks)) return;
  DimMarks joined;
  for (const Tensor* input : inputs) {
    const DimMarks marks = dim_marks_of(input);
    if (marks.is_empty()) continue;
    const std::int64_t added = result.dim() - input->dim();
    // A dimension that is stretched no longer has the size that its mark was about.
    joined = joined | marks.moved([&](std::int64_t d) {
      const bool is_stretched = input->size(d) != result.size(d + added);
      return is_stretched && (unpaired & dim_set(d)) == 0 ? -1 : d + added;
    });
  }
  joined.noise &= ~unpaired;
  require_noise_apart(op, joined);
  set_dim_marks(result, joined);
}

}  // namespace lockstep::detail
