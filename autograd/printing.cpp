// Prints tensors in PyTorch's format. All elements that are shown share one notation and one width.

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

/// Formats the elements of a tensor as nested lists. A large tensor is summarised: only the first
/// and last `kEdgeItems` entries of each dimension are shown.
class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : shape_(tensor.shape()), summarised_(tensor.numel() > kMostPrintedInFull) {
    Tensor shown = tensor;
    for (std::int64_t d = 0; d < tensor.dim(); ++d) {
      if (elides(d)) shown = cat({shown.slice(d, 0, kEdgeItems), shown.slice(d, -kEdgeItems)}, d);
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

  /// Formats one nested list that starts at dimension `d`, and consumes its elements from `texts_`.
  std::string text(std::size_t d = 0) {
    if (d == shape_.size()) return message("{:>{}}", texts_[next_++], width_);
    const bool innermost = d + 1 == shape_.size();
    const std::size_t indent = kOpening.size() + d;
    const auto per_line =
        static_cast<std::int64_t>(std::max<std::size_t>(1, (kLineWidth - indent) / (width_ + 2)));
    const std::string new_line =
        std::string(innermost ? 1 : shape_.size() - d - 1, '\n') + std::string(indent + 1, ' ');
    std::string joined = "[";
    for (std::int64_t i = 0; i < (elides(d) ? 2 * kEdgeItems + 1 : shape_[d]); ++i) {
      if (i > 0) joined += innermost && i % per_line != 0 ? ", " : "," + new_line;
      joined += !elides(d) || i != kEdgeItems ? text(d + 1) : innermost ? " ..." : "...";
    }
    return joined + "]";
  }

 private:
  bool elides(std::size_t d) const { return summarised_ && shape_[d] > 2 * kEdgeItems; }

  void format_reals(const std::vector<double>& values) {
    // Zeros, infinities and NaNs affect neither the notation nor the width.
    const auto sets_format = [](double value) { return std::isfinite(value) && value != 0; };
    double least = INFINITY;
    double most = 0;
    bool integral = true;
    for (const double value : values) {
      if (!sets_format(value)) continue;
      least = std::min(least, std::abs(value));
      most = std::max(most, std::abs(value));
      integral = integral && value == std::ceil(value);
    }
    const bool scientific = most / least > 1000 || most > 1e8 || least < 1e-4;
    for (const double value : values) {
      texts_.push_back(std::isnan(value)                  ? "nan"
                       : scientific                       ? message("{:.4e}", value)
                       : integral && std::isfinite(value) ? message("{:.0f}.", value)
                                                          : message("{:.4f}", value));
      if (sets_format(value)) width_ = std::max(width_, texts_.back().size());
    }
  }

  Shape shape_;
  bool summarised_;
  std::vector<std::string> texts_;
  std::size_t width_ = 1;
  std::size_t next_ = 0;
};

/// Returns the suffixes that follow the values, such as "dtype=float64". Defaults are left out.
std::vector<std::string> suffixes_of(const Tensor& tensor) {
  std::vector<std::string> suffixes;
  if (!tensor.device().is_cpu()) suffixes.push_back(message("device='{}'", tensor.device()));
  const bool empty = tensor.numel() == 0;
  if (empty && tensor.dim() != 1) {
    const std::string sizes = to_string(tensor.shape());
    suffixes.push_back("size=(" + sizes.substr(1, sizes.size() - 2) + ")");
  }
  const bool implied = !empty && (tensor.dtype() == DType::Int64 || tensor.dtype() == DType::Bool);
  if (tensor.dtype() != DType::Float32 && !implied)
    suffixes.push_back(message("dtype={}", tensor.dtype()));
  if (!tensor.is_leaf()) {
    suffixes.push_back(message("grad_fn=<{}>", node_of(detail::impl_of("<<", tensor))->op));
  } else if (tensor.requires_grad()) {
    suffixes.emplace_back("requires_grad=True");
  }
  return suffixes;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "tensor(undefined)";
  std::string text =
      std::string(kOpening) + (tensor.numel() == 0 ? "[]" : Printer(tensor.detach()).text());
  for (const std::string& suffix : suffixes_of(tensor)) {
    const std::size_t last_line = text.size() - (text.rfind('\n') + 1);
    text += last_line + suffix.size() + 4 > kLineWidth ? ",\n" + std::string(kOpening.size(), ' ')
                                                       : ", ";
    text += suffix;
  }
  return out << text << ')';
}

}  // namespace lockstep
