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
// This key is not PyTorch's. It is present only while a schedule has the rate at 0.
std::string nonzero_lr_key(std::size_t group) {
  return message("param_groups.{}.nonzero_lr", group);
}
std::string state_key(std::size_t parameter, const char* name) {
  return message("state.{}.{}", parameter, name);
}

OptimizerState::Group& group_at(OptimizerState& state, std::size_t group) {
  if (group >= state.groups.size())
    fail("[Optimizer] there is no group {} among {}", group, state.groups.size());
  return state.groups[group];
}

/// A derived class's `step` runs none of the library's checks. So the functions that it and its
/// loop call look for a gradient that it would miss.
void require_own_gradient(const Tensor& parameter) {
  const Tensor& holder = gradient_holder(parameter);
  if (!holder.is_same(parameter) && holder.grad().defined()) refuse_sharded_gradients("Optimizer");
}

thread_local std::vector<std::weak_ptr<OptimizerState>> made_optimizers;

}  // namespace

Optimizer::Optimizer(const std::vector<Tensor>& parameters, double lr)
    : state_(std::make_shared<OptimizerState>()) {
  if (parameters.empty()) fail("[Optimizer] the list of parameters is empty");
  add_group(parameters, lr);
  std::erase_if(made_optimizers, [](const auto& made) { return made.expired(); });
  made_optimizers.emplace_back(state_);
  state_->owner = this;
}

Optimizer::Optimizer(Optimizer&& other) noexcept : state_(std::move(other.state_)) {
  if (state_) state_->owner = this;
}

Optimizer::~Optimizer() {
  if (state_) state_->owner = nullptr;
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
  std::ranges::for_each(added, forget_batch);
  state_->leaves.merge(leaves);
  state_->parameters.insert(state_->parameters.end(), added.begin(), added.end());
  state_->progress.resize(state_->parameters.size(), {.group = num_groups()});
  state_->groups.push_back({{lr, lr}});
}

void Optimizer::zero_grad() {
  require_divided_if_stepped("Optimizer", state_->parameters);
  for (const Tensor& parameter : state_->parameters) {
    require_own_gradient(parameter);
    parameter.set_grad({});
  }
}

// A step may call these two once for each parameter, so they check only the first.
const std::vector<Tensor>& Optimizer::parameters() const {
  require_own_gradient(state_->parameters.front());
  return state_->parameters;
}
double Optimizer::lr(std::size_t group) const {
  require_own_gradient(state_->parameters.front());
  return group_at(*state_, group).lr;
}

std::size_t Optimizer::num_groups() const { return state_->groups.size(); }

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < num_groups(); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, std::size_t group) {
  require_non_negative("Optimizer", "lr", lr);
  group_at(*state_, group);
  state_->set_lr(lr, group);
  // A program that sets the rate after a restore takes charge of its schedules' position.
  for (const auto& known : state_->schedule_statuses) {
    const std::shared_ptr<SaveStatus> status = known.lock();
    if (status && status->kind == std::string_view(kScheduleKind)) status->is_lost = false;
  }
}

StateDict Optimizer::state_dict() const {
  StateDict state;
  state_->status.is_saved = true;
  for (std::size_t group = 0; group < num_groups(); ++group) {
    const Rate& rate = state_->groups[group];
    state.insert(lr_key(group), stored(rate.lr));
    if (rate.nonzero_lr != rate.lr) state.insert(nonzero_lr_key(group), stored(rate.nonzero_lr));
  }
  for (std::size_t i = 0; i < parameters().size(); ++i) {
    const auto& [group, steps, averages] = state_->progress[i];
    state.insert(state_key(i, "step"), stored(steps));
    for (std::size_t k = 0; k < averages.size() && averages[k].defined(); ++k) {
      state.insert(state_key(i, state_->groups[group].average_names[k]),
                   wrap_like(averages[k], parameters()[i]));
    }
  }
  return watched(state);
}

void Optimizer::load_state_dict(const StateDict& state) {
  constexpr const char* kOp = "Optimizer::load_state_dict";
  StateReader reader(kOp, state);
  // Load into a copy, so that nothing changes if the state turns out not to fit.
  OptimizerState loaded = *state_;
  for (std::size_t group = 0; group < num_groups(); ++group) {
    const double lr = reader.real(lr_key(group));
    const bool is_scheduled = state.contains(nonzero_lr_key(group));
    const double nonzero_lr = is_scheduled ? reader.real(nonzero_lr_key(group)) : lr;
    require_non_negative(kOp, "lr", lr);
    require_non_negative(kOp, "nonzero_lr", nonzero_lr);
    loaded.groups[group].loaded = Rate{lr, nonzero_lr};
    loaded.groups[group].is_scheduled = is_scheduled;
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
      loaded.status.has_state = true;
    }
  }
  reader.require_all_taken();
  loaded.status.is_lost = false;
  resume_rates(loaded);
  *state_ = std::move(loaded);
}

}  // namespace lockstep::optim

namespace lockstep::detail {

std::vector<std::shared_ptr<OptimizerState>> optimizers_of_this_thread() {
  std::vector<std::shared_ptr<OptimizerState>> states;
  for (const auto& made : optim::made_optimizers) {
    std::shared_ptr<OptimizerState> state = made.lock();
    if (state && state->owner != nullptr) states.push_back(std::move(state));
  }
  return states;
}

}  // namespace lockstep::detail
