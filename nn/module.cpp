#include <unordered_set>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layer_call.hpp>
#include <lockstep/nn/live_modules.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep {

using namespace detail;

void ModuleAccess::seal(nn::Module& module, const std::shared_ptr<void>& holder) {
  module.seal_ = holder;
  for (const auto& [name, child] : module.children_) seal(*child, holder);
}

namespace nn {
namespace {

std::vector<Tensor> without_names(const std::vector<NamedTensor>& named) {
  std::vector<Tensor> tensors;
  tensors.reserve(named.size());
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

std::vector<std::string> names_only_in(const StateDict& these, const StateDict& others) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : these) {
    if (!others.contains(name)) names.push_back(name);
  }
  return names;
}

std::string join_path(const std::string& path, const std::string& name) {
  return path.empty() || name.empty() ? path + name : path + "." + name;
}

StateDict handles_of(const std::vector<NamedTensor>& tensors) {
  StateDict state;
  for (const auto& [name, tensor] : tensors)
    state.insert(name, wrap_like(array_of("state_dict", tensor), tensor));
  return state;
}

}  // namespace

void Module::claim_name(const char* op, const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos) {
    fail("[{}] {} cannot be a name: it must not be empty or hold a dot", op, quote(name));
  }
  if (!seal_.expired()) {
    fail("[{}] {} would not be kept in step across ranks; finish the model before wrapping it", op,
         quote(name));
  }
  if (!names_.insert(name).second)
    fail("[{}] this module already has a member named {}", op, quote(name));
}

Tensor Module::add_parameter(const std::string& name, const Tensor& tensor) {
  Leaf& leaf = leaf_of("add_parameter", tensor);
  if (!is_floating_point(tensor.dtype()))
    fail("[add_parameter] a tensor of {} has no gradient; use add_buffer for it", tensor.dtype());
  claim_name("add_parameter", name);
  forget_batch(tensor);
  leaf.requires_grad = true;
  ++leaf.registrations;
  if (SkipInit::is_active() || lacks_values(tensor)) expect_values(name, tensor);
  parameters_.emplace_back(name, tensor);
  return TensorAccess::registered(tensor);
}

Tensor Module::add_buffer(const std::string& name, const Tensor& tensor) {
  leaf_of("add_buffer", tensor);
  claim_name("add_buffer", name);
  forget_batch(tensor);
  buffers_.emplace_back(name, tensor);
  return TensorAccess::registered(tensor);
}

void Module::adopt(const std::string& name, std::unique_ptr<Module> child, std::size_t bytes) {
  claim_name("add_module", name);
  child->bytes_ = bytes;
  child->set_path(join_path(path_, name));
  children_.emplace_back(name, std::move(child));
}

void Module::set_path(const std::string& path) {
  path_ = path;
  for (const auto& [name, child] : children_) child->set_path(join_path(path, name));
}

void Module::collect(Kinds kinds, const std::string& prefix,
                     std::vector<NamedTensor>& found) const {
  if ((kinds & kParameters) != 0) {
    for (const auto& [name, tensor] : parameters_) found.emplace_back(prefix + name, tensor);
  }
  if ((kinds & kBuffers) != 0) {
    for (const auto& [name, tensor] : buffers_) found.emplace_back(prefix + name, tensor);
  }
  for (const auto& [name, child] : children_)
    child->collect(kinds, name.empty() ? prefix : prefix + name + ".", found);
}

std::vector<NamedTensor> Module::distinct(Kinds kinds) const {
  std::vector<NamedTensor> found;
  collect(kinds, "", found);
  std::unordered_set<const TensorImpl*> seen;
  std::erase_if(found, [&](const NamedTensor& entry) {
    return !seen.insert(TensorAccess::impl(entry.second).get()).second;
  });
  return found;
}

std::vector<NamedTensor> Module::named_parameters() const { return distinct(kParameters); }
std::vector<NamedTensor> Module::named_buffers() const { return distinct(kBuffers); }
std::vector<Tensor> Module::parameters() const { return without_names(named_parameters()); }
std::vector<Tensor> Module::buffers() const { return without_names(named_buffers()); }

StateDict Module::state_dict() const {
  std::vector<NamedTensor> found;
  collect(kBoth, "", found);
  for (const auto& [name, tensor] : found) require_up_to_date("state_dict", name, tensor);
  return watched(handles_of(found));
}

void Module::load_state_dict(const StateDict& state, LoadOptions options) {
  require_as_kept("load_state_dict", state);
  std::vector<NamedTensor> found;
  collect(kBoth, "", found);
  const StateDict own = handles_of(found);
  const std::vector<std::string> missing = names_only_in(own, state);
  const std::vector<std::string> unexpected = names_only_in(state, own);
  const bool nothing_matches = missing.size() == own.size();
  if ((options.strict || nothing_matches) && !(missing.empty() && unexpected.empty())) {
    fail("[load_state_dict] the names differ: only the module has {}; only the state has {}",
         list_names(missing), list_names(unexpected));
  }
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, tensor] : own) {
    if (state.contains(name))
      copies.emplace_back(tensor, shard_to_load("load_state_dict", name, state.at(name), tensor));
  }
  const NoGradGuard no_grad;
  for (const auto& [target, source] : copies) target.copy_(source);
  for (const auto& [name, tensor] : found) {
    if (!state.contains(name)) continue;
    if (lacks_values(state.at(name))) {
      expect_values(name, tensor);
    } else {
      note_values_loaded(tensor);
    }
  }
}

void Module::to(Device device) {
  for (const auto& [name, tensor] : distinct(kBoth))
    move_leaf("to", tensor, device, tensor.dtype());
}

void Module::to(DType dtype) {
  if (!is_floating_point(dtype)) fail("[to] a module needs a floating-point dtype, not {}", dtype);
  for (const auto& [name, tensor] : distinct(kBoth)) {
    if (is_floating_point(tensor.dtype())) move_leaf("to", tensor, tensor.device(), dtype);
  }
}

void Module::train(bool training) {
  training_ = training;
  for (const auto& [name, child] : children_) child->train(training);
  // A member such as Dropout needs nothing else from being registered. One with parameters is left
  // alone, because it may be a teacher that has to stay in evaluation mode.
  for (Module* member : unregistered_members(*this)) {
    if (member->parameters().empty()) member->train(training);
  }
}

void Module::requires_grad_(bool required) {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

Tensor Layer::operator()(const Tensor& input) {
  const TraceScope traced("forward");
  return call_layer(*this, [&] { return forward(input); });
}

}  // namespace nn
}  // namespace lockstep
