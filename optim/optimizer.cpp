#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::optim {

using namespace detail;

namespace {

// Checkpoint files store these keys, so they must not change. They are the keys of PyTorch's nested
// state dict, joined with dots.
std::string lr_key(std::size_t group) { return message("param_groups.{}.lr", group); }
std::string state_key(std::size_t parameter, const char* name) {
  return message("state.{}.{}", parameter, name);
}

OptimizerState::Group& group_at(OptimizerState& state, std::size_t group) {
  if (group >= state.groups.size())
    fail("[Optimizer] there is no group {} among {}", group, state.groups.size());
  return state.groups[group];
}

thread_local std::vector<std::weak_ptr<OptimizerState>> made_optimizers;

}  // namespace

Optimizer::Optimizer(const std::vector<Tensor>& parameters, double lr)
    : state_(std::make_shared<OptimizerState>()) {
  if (parameters.empty()) fail("[Optimizer] the list of parameters is empty");
  add_group(parameters, lr);
  std::erase_if(made_optimizers, [](const auto& made) { return made.expired(); });
  made_optimizers.emplace_back(state_);
}

void Optimizer::add_group(const std::vector<Tensor>& parameters, double lr) {
  require_non_negative("Optimizer", "lr", lr);
  std::unordered_set<const Leaf*> leaves;
  std::vector<Tensor> added;
  for (const Tensor& parameter : parameters) {
    const Leaf* leaf = &leaf_of("Optimizer", parameter);
    if (state_->leaves.contains(leaf))
      fail("[Optimizer] a parameter of shape {} is in two groups", parameter.shape());
    if (!is_floating_point(parameter.dtype()))
      fail("[Optimizer] a parameter is {}; it must be floating-point", parameter.dtype());
    if (leaves.insert(leaf).second) added.push_back(parameter);
  }
  state_->leaves.merge(leaves);
  state_->parameters.insert(state_->parameters.end(), added.begin(), added.end());
  state_->progress.resize(state_->parameters.size(), {.group = num_groups()});
  state_->groups.push_back({lr});
}

void Optimizer::zero_grad() {
  require_divided_if_stepped("Optimizer", parameters());
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

const std::vector<Tensor>& Optimizer::parameters() const { return state_->parameters; }
std::size_t Optimizer::num_groups() const { return state_->groups.size(); }
double Optimizer::lr(std::size_t group) const { return group_at(*state_, group).lr; }

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < num_groups(); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, std::size_t group) {
  require_non_negative("Optimizer", "lr", lr);
  group_at(*state_, group).lr = lr;
}

StateDict Optimizer::state_dict() const {
  StateDict state;
  for (std::size_t group = 0; group < num_groups(); ++group)
    state.insert(lr_key(group), stored(lr(group)));
  for (std::size_t i = 0; i < parameters().size(); ++i) {
    const auto& [group, steps, averages] = state_->progress[i];
    state.insert(state_key(i, "step"), stored(steps));
    for (std::size_t k = 0; k < averages.size() && averages[k].defined(); ++k) {
      state.insert(state_key(i, state_->groups[group].average_names[k]),
                   wrap_like(averages[k], parameters()[i]));
    }
  }
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
  constexpr const char* kOp = "Optimizer::load_state_dict";
  StateReader reader(kOp, state);
  // Load into a copy, so that nothing changes if the state turns out not to fit.
  OptimizerState loaded = *state_;
  for (std::size_t group = 0; group < num_groups(); ++group) {
    loaded.groups[group].lr = reader.real(lr_key(group));
    require_non_negative(kOp, "lr", loaded.groups[group].lr);
  }
  for (std::size_t i = 0; i < parameters().size(); ++i) {
    auto& [group, steps, averages] = loaded.progress[i];
    steps = reader.count(state_key(i, "step"));
    averages = {};
    const std::vector<const char*>& names = loaded.groups[group].average_names;
    for (std::size_t k = 0; k < names.size() && steps > 0; ++k) {
      averages[k] = Array::empty_like(array_of(kOp, parameters()[i]));
      kernels::copy(array_of(kOp, reader.take_for(state_key(i, names[k]), parameters()[i])),
                    averages[k]);
    }
  }
  reader.require_all_taken();
  *state_ = std::move(loaded);
}

}  // namespace lockstep::optim

namespace lockstep::detail {

std::vector<std::shared_ptr<OptimizerState>> optimizers_of_this_thread() {
  std::vector<std::shared_ptr<OptimizerState>> states;
  for (const auto& made : optim::made_optimizers) {
    if (std::shared_ptr<OptimizerState> state = made.lock()) states.push_back(std::move(state));
  }
  return states;
}

}  // namespace lockstep::detail
