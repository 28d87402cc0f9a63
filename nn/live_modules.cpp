#include <algorithm>
#include <map>
#include <mutex>

#include <lockstep/core/message.hpp>
#include <lockstep/nn/live_modules.hpp>

namespace lockstep::detail {
namespace {

struct ModuleRegistry {
  struct Entry {
    LiveModule* module;
    std::uint64_t number;  ///< How many modules were made before it.
  };

  std::mutex mutex;
  std::map<const void*, Entry> by_address;
  std::uint64_t made = 0;
};

/// The registry is never destroyed, because a static module may outlive it otherwise.
ModuleRegistry& module_registry() {
  static auto* const registry = new ModuleRegistry;
  return *registry;
}

void collect_unregistered(const nn::Module& module, std::vector<NamedTensor>& found) {
  const std::string& path = ModuleAccess::path(module);
  for (const nn::Module* member : unregistered_members(module)) {
    for (const auto& [name, tensor] : member->named_parameters()) {
      found.emplace_back(message("the {} of shape {} in an unregistered member of {}", quote(name),
                                 tensor.shape(), path.empty() ? "the model" : quote(path)),
                         tensor);
    }
  }
  for (const auto& [name, child] : ModuleAccess::children(module))
    collect_unregistered(*child, found);
}

}  // namespace

LiveModule::LiveModule() {
  ModuleRegistry& registry = module_registry();
  const std::scoped_lock lock(registry.mutex);
  registry.by_address[this] = {this, registry.made++};
}

LiveModule::~LiveModule() {
  ModuleRegistry& registry = module_registry();
  const std::scoped_lock lock(registry.mutex);
  registry.by_address.erase(this);
}

std::vector<nn::Module*> live_modules() {
  ModuleRegistry& registry = module_registry();
  const std::scoped_lock lock(registry.mutex);
  std::map<std::uint64_t, nn::Module*> by_age;
  for (const auto& [address, entry] : registry.by_address)
    by_age[entry.number] = ModuleAccess::module_of(entry.module);
  std::vector<nn::Module*> modules;
  modules.reserve(by_age.size());
  for (const auto& [number, module] : by_age) modules.push_back(module);
  return modules;
}

std::vector<nn::Module*> unregistered_members(const nn::Module& module) {
  const void* derived = dynamic_cast<const void*>(&module);
  const auto* start = static_cast<const std::byte*>(derived);
  ModuleRegistry& registry = module_registry();
  const std::scoped_lock lock(registry.mutex);
  const auto end = registry.by_address.lower_bound(start + ModuleAccess::bytes(module));
  std::vector<nn::Module*> members;
  for (auto next = registry.by_address.lower_bound(start); next != end; ++next) {
    nn::Module* member = ModuleAccess::module_of(next->second.module);
    if (member != &module) members.push_back(member);
  }
  return members;
}

std::vector<NamedTensor> unregistered_parameters(const nn::Module& module) {
  std::vector<NamedTensor> found;
  collect_unregistered(module, found);
  const std::vector<Tensor> registered = module.parameters();
  std::erase_if(found, [&](const NamedTensor& entry) {
    return std::ranges::any_of(registered,
                               [&](const Tensor& p) { return p.is_same(entry.second); });
  });
  return found;
}

}  // namespace lockstep::detail
