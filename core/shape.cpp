#include <ostream>

#include <lockstep/core/message.hpp>
#include <lockstep/core/shape.hpp>

namespace lockstep {

void Shape::refuse_more_dims() {
  detail::fail("[Shape] a tensor has at most {} dimensions", kMaxDims);
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace lockstep
