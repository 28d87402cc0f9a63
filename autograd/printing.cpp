// Prints tensors by PyTorch's rules: one notation and one width for all elements that are shown.

#include <cmath>
#include <ostream>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {
namespace {

using detail::message;

constexpr std::int64_t kMostPrintedInFull = 1000;
constexpr std::int64_t kEdgeItems = 3;
constexpr std::size_t kLineWidth = 80;
constexpr std::string_view kOpening = "tensor(";

class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : shape_(tensor.shape()), shortened_(tensor.numel() > kMostPrintedInFull) {
    Tensor shown = tensor;
    for (std::int64_t d = 0; d < tensor.dim(); ++d) {
      if (is_cut(d)) shown = cat({shown.slice(d, 0, kEdgeItems), shown.slice(d, -kEdgeItems)}, d);
    }
    if (is_floating_point(tensor.dtype())) {
      format_reals(shown.to_vector<double>());
      return;
    }
    for (const std::int64_t value : shown.to_vector<std::int64_t>()) {
      texts_.push_back(tensor.dtype() != DType::Bool ? std::to_string(value)
                       : value != 0                  ? "True"
                                                     : "False");
      width_ = std::max(width_, texts_.back().size());
    }
  }

  /// The next elements, nested from dimension `d` on.
  std::string text(std::size_t d = 0) {
    if (d == shape_.size()) return message("{:>{}}", texts_[next_++], width_);
    const bool innermost = d + 1 == shape_.size();
    const std::size_t indent = kOpening.size() + d;
    const auto per_line =
        static_cast<std::int64_t>(std::max<std::size_t>(1, (kLineWidth - indent) / (width_ + 2)));
    const std::string new_line =
        std::string(innermost ? 1 : shape_.size() - d - 1, '\n') + std::string(indent + 1, ' ');
    std::string joined = "[";
    for (std::int64_t i = 0; i < (is_cut(d) ? 2 * kEdgeItems + 1 : shape_[d]); ++i) {
      if (i > 0) joined += innermost && i % per_line != 0 ? ", " : "," + new_line;
      joined += !is_cut(d) || i != kEdgeItems ? text(d + 1) : innermost ? " ..." : "...";
    }
    return joined + "]";
  }

 private:
  bool is_cut(std::size_t d) const { return shortened_ && shape_[d] > 2 * kEdgeItems; }

  void format_reals(const std::vector<double>& values) {
    const auto decides = [](double value) { return std::isfinite(value) && value != 0; };
    double least = INFINITY;
    double most = 0;
    bool whole = true;
    for (const double value : values) {
      if (!decides(value)) continue;
      least = std::min(least, std::abs(value));
      most = std::max(most, std::abs(value));
      whole = whole && value == std::ceil(value);
    }
    const bool scientific = most / least > 1000 || most > 1e8 || least < 1e-4;
    for (const double value : values) {
      texts_.push_back(std::isnan(value)               ? "nan"
                       : scientific                    ? message("{:.4e}", value)
                       : whole && std::isfinite(value) ? message("{:.0f}.", value)
                                                       : message("{:.4f}", value));
      if (decides(value)) width_ = std::max(width_, texts_.back().size());
    }
  }

  Shape shape_;
  bool shortened_;
  std::vector<std::string> texts_;
  std::size_t width_ = 1;
  std::size_t next_ = 0;
};

std::vector<std::string> notes_on(const Tensor& tensor) {
  std::vector<std::string> notes;
  if (!tensor.device().is_cpu()) notes.push_back(message("device='{}'", tensor.device()));
  const bool empty = tensor.numel() == 0;
  if (empty && tensor.dim() != 1) {
    const std::string sizes = to_string(tensor.shape());
    notes.push_back("size=(" + sizes.substr(1, sizes.size() - 2) + ")");
  }
  const bool evident = !empty && (tensor.dtype() == DType::Int64 || tensor.dtype() == DType::Bool);
  if (tensor.dtype() != DType::Float32 && !evident)
    notes.push_back(message("dtype={}", tensor.dtype()));
  if (!tensor.is_leaf()) {
    notes.push_back(message("grad_fn=<{}>", node_of(detail::impl_of("<<", tensor))->op));
  } else if (tensor.requires_grad()) {
    notes.emplace_back("requires_grad=True");
  }
  return notes;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "tensor(undefined)";
  std::string text =
      std::string(kOpening) + (tensor.numel() == 0 ? "[]" : Printer(tensor.detach()).text());
  for (const std::string& note : notes_on(tensor)) {
    const std::size_t last_line = text.size() - (text.rfind('\n') + 1);
    text +=
        last_line + note.size() + 4 > kLineWidth ? ",\n" + std::string(kOpening.size(), ' ') : ", ";
    text += note;
  }
  return out << text << ')';
}

}  // namespace lockstep
