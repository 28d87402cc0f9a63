#pragma once

/// \file
/// `ModuleList`, a container of child modules.

#include <functional>

#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace detail {
[[noreturn]] void refuse_position(const char* list, std::size_t index, std::size_t size);
}

namespace nn {

/// A list of child modules, named "0", "1" and so on. It has no `forward`; the module that owns it
/// loops over it, as in `for (Block& block : blocks)`. With the default `Item`, it holds layers of
/// any type.
template <std::derived_from<Module> Item = Layer>
class ModuleList : public Module {
 public:
  /// Moves `item` to the end of the list, and returns a reference to it. Throws if a
  /// `dist::DistributedDataParallel` already wraps the list.
  template <std::derived_from<Item> NewItem>
  NewItem& append(NewItem item) {
    NewItem& added = add_module(std::to_string(size()), std::move(item));
    items_.emplace_back(added);
    return added;
  }

  /// Returns the number of modules.
  std::size_t size() const { return items_.size(); }
  /// Returns the module at `index`. Throws if `index` is out of range.
  Item& operator[](std::size_t index) const {
    if (index >= size()) detail::refuse_position("ModuleList", index, size());
    return items_[index];
  }
  /// Returns an iterator to the first module. Its elements convert to `Item&`.
  auto begin() const { return items_.begin(); }
  /// Returns the iterator past the last module.
  auto end() const { return items_.end(); }

 private:
  std::vector<std::reference_wrapper<Item>> items_;
};

}  // namespace nn
}  // namespace lockstep
