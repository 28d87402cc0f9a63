#include <lockstep/autograd/factories.hpp>
#include <lockstep/distributed/sharing.hpp>

namespace lockstep::detail {

std::vector<std::string> gather_text(const std::string& text, const dist::ProcessGroup& world) {
  const auto lengths = world.all_gather(tensor({std::ssize(text)})).to_vector<std::int64_t>();
  const auto bytes = world.all_gather(tensor(std::vector<std::uint8_t>(text.begin(), text.end())))
                         .to_vector<std::uint8_t>();
  std::vector<std::string> texts;
  for (auto start = bytes.begin(); const std::int64_t length : lengths) {
    texts.emplace_back(start, start + length);
    start += length;
  }
  return texts;
}

Tensor broadcast_any(const Tensor& source, int root, const dist::ProcessGroup& world) {
  std::vector<std::int64_t> form;
  if (world.rank() == root) {
    const Shape shape = source.shape();
    form.assign(shape.begin(), shape.end());
    form.push_back(static_cast<std::int64_t>(source.dtype()));
  }
  form = world.all_gather(tensor(form, {std::ssize(form)})).to_vector<std::int64_t>();
  const auto dtype = static_cast<DType>(form.back());
  form.pop_back();
  Tensor result =
      world.rank() == root ? source.detach().to(Device::cpu()) : zeros(form, {.dtype = dtype});
  world.broadcast(result, root);
  return result;
}

void together(const dist::ProcessGroup& world, const std::function<void()>& work) {
  std::string problem;
  try {
    work();
  } catch (const std::exception& error) {
    problem = *error.what() != '\0' ? error.what() : "an exception without a message";
  }
  for (const std::string& text : gather_text(problem, world)) {
    if (!text.empty()) throw Error(text);
  }
}

}  // namespace lockstep::detail
