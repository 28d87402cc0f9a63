#pragma once

#include <functional>

#include <lockstep/nn/module.hpp>

namespace lockstep {

namespace detail {
[[noreturn]] void refuse_position(const char* list, std::size_t index, std::size_t size);
}

namespace nn {

/// Modules named "0", "1", and so on, for a `forward` that goes through them in its own way:
/// `for (Block& block : blocks) ...`. The default holds layers of any kind.
template <std::derived_from<Module> Item = Layer>
class ModuleList : public Module {
 public:
  /// Returns the module in its new home.
  template <std::derived_from<Item> NewItem>
  NewItem& append(NewItem item) {
    NewItem& added = add_module(std::to_string(size()), std::move(item));
    items_.emplace_back(added);
    return added;
  }

  std::size_t size() const { return items_.size(); }
  Item& operator[](std::size_t index) const {
    if (index >= size()) detail::refuse_position("ModuleList", index, size());
    return items_[index];
  }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<std::reference_wrapper<Item>> items_;
};

}  // namespace nn
}  // namespace lockstep
