#pragma once

/// \file
/// `StateDict`, the named tensors in which modules, optimizers and loaders save their state.

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

/// A name and a tensor.
using NamedTensor = std::pair<std::string, Tensor>;

/// A map from names to tensors that keeps the order of insertion.
///
/// It holds handles, not copies. So the values in a module's `state_dict()` keep changing as the
/// module trains; use `clone()` to take a snapshot. Loading or saving a dict that has followed its
/// module or optimizer in this way throws. Writing through the dict's own tensors is allowed.
class StateDict {
 public:
  StateDict() = default;
  /// Inserts the entries in order. Throws as `insert` does.
  StateDict(std::initializer_list<NamedTensor> entries);

  /// Appends an entry. Throws if the name is taken or the tensor is undefined.
  void insert(const std::string& name, const Tensor& tensor);
  /// Returns whether an entry has this name.
  bool contains(const std::string& name) const { return positions_.contains(name); }
  /// Returns the tensor with this name. Throws if there is none.
  Tensor at(const std::string& name) const;

  /// Returns the number of entries.
  std::size_t size() const { return entries_.size(); }
  /// Returns whether there are no entries.
  bool empty() const { return entries_.empty(); }
  /// Returns an iterator to the first entry, which is a `NamedTensor`.
  auto begin() const { return entries_.begin(); }
  /// Returns the iterator past the last entry.
  auto end() const { return entries_.end(); }

  /// Returns a snapshot, in which every tensor is a copy with its own elements.
  StateDict clone() const;

 private:
  std::vector<NamedTensor> entries_;
  std::unordered_map<std::string, std::size_t> positions_;
};

namespace detail {
/// Lists names for an error message. A long list is shortened, as in "'a', 'b' and 7 more".
std::string list_names(const std::vector<std::string>& names);
}  // namespace detail

}  // namespace lockstep
