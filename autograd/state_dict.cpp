#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

StateDict::StateDict(std::initializer_list<NamedTensor> entries) {
  for (const auto& [name, tensor] : entries) insert(name, tensor);
}

void StateDict::insert(const std::string& name, const Tensor& tensor) {
  if (!tensor.defined()) fail("[StateDict] the tensor for {} is undefined", quote(name));
  if (!positions_.emplace(name, entries_.size()).second) {
    fail("[StateDict] the name {} is already taken", quote(name));
  }
  entries_.emplace_back(name, tensor);
}

Tensor StateDict::at(const std::string& name) const {
  const auto found = positions_.find(name);
  if (found != positions_.end()) return entries_[found->second].second;
  std::vector<std::string> names;
  names.reserve(size());
  for (const NamedTensor& entry : entries_) names.push_back(entry.first);
  fail("[StateDict] there is no {}; it holds {}", quote(name), list_names(names));
}

StateDict StateDict::clone() const {
  StateDict copy;
  for (const auto& [name, tensor] : entries_)
    copy.insert(name, wrap_like(kernels::clone(array_of("clone", tensor)), tensor));
  return copy;
}

std::string detail::list_names(const std::vector<std::string>& names) {
  constexpr std::size_t kMostListed = 6;
  if (names.empty()) return "nothing";
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kMostListed); ++i) {
    text += (i == 0 ? "" : ", ") + quote(names[i]);
  }
  if (names.size() > kMostListed) text += message(" and {} more", names.size() - kMostListed);
  return text;
}

}  // namespace lockstep
