#include <ostream>

#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {
namespace {

constexpr std::int64_t kMostPrintedInFull = 1000;
constexpr std::int64_t kEdgeItems = 3;

std::string element_text(const Tensor& element) {
  if (element.dtype() == DType::Bool) return element.item() != 0 ? "true" : "false";
  if (is_floating_point(element.dtype())) return detail::message("{:.6g}", element.item());
  return std::to_string(element.to_vector<std::int64_t>()[0]);
}

void print(std::ostream& out, const Tensor& part, std::size_t indent, bool shorten) {
  if (part.dim() == 0) {
    out << element_text(part);
    return;
  }
  const std::string separator =
      part.dim() == 1 ? ", "
                      : "," + std::string(part.dim() - 1, '\n') + std::string(indent + 1, ' ');
  out << '[';
  for (std::int64_t i = 0; i < part.size(0); ++i) {
    if (i > 0) out << separator;
    if (shorten && i == kEdgeItems && part.size(0) > 2 * kEdgeItems) {
      out << "..." << separator;
      i = part.size(0) - kEdgeItems;
    }
    print(out, part[i], indent + 1, shorten);
  }
  out << ']';
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "tensor(undefined)";
  const NoGradGuard no_grad;
  constexpr std::string_view kOpening = "tensor(";
  out << kOpening;
  if (tensor.numel() == 0) {
    out << "[], shape=" << tensor.shape();
  } else {
    print(out, tensor.to(Device::cpu()), kOpening.size(), tensor.numel() > kMostPrintedInFull);
  }
  if (!tensor.device().is_cpu()) out << ", device=" << tensor.device();
  if (tensor.dtype() != DType::Float32) out << ", dtype=" << tensor.dtype();
  if (tensor.requires_grad()) out << ", requires_grad=true";
  return out << ')';
}

}  // namespace lockstep
