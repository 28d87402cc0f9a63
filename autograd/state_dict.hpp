#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

using NamedTensor = std::pair<std::string, Tensor>;

/// Tensors by name, in the order they were inserted. It shares their elements: a module's
/// `state_dict()` goes on changing as the module trains, until it is cloned.
class StateDict {
 public:
  StateDict() = default;
  StateDict(std::initializer_list<NamedTensor> entries);

  /// Throws if the name is taken.
  void insert(const std::string& name, const Tensor& tensor);
  bool contains(const std::string& name) const { return positions_.contains(name); }
  Tensor at(const std::string& name) const;

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  /// A snapshot: copies of all elements.
  StateDict clone() const;

 private:
  std::vector<NamedTensor> entries_;
  std::unordered_map<std::string, std::size_t> positions_;
};

namespace detail {
/// "'a', 'b' and 7 more", for messages.
std::string list_names(const std::vector<std::string>& names);
}  // namespace detail

}  // namespace lockstep
