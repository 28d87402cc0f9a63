#include <utility>

#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/optim/ema.hpp>
#include <lockstep/optim/ema_status.hpp>

namespace lockstep::detail {

constexpr const char* kEma = "EMA";

struct EmaState {
  /// One parameter or buffer of the model.
  struct Entry {
    Tensor source;
    bool is_averaged;                    ///< If not, each update copies it.
    std::vector<std::string> keys = {};  ///< Its names in the state. A tied weight has several.
    Array average = {};                  ///< Undefined before the first update.
    Array own_values = {};               ///< The model's values, while the average is swapped in.

    const Array& values() const { return array_of(kEma, source); }
    /// Returns a copy of `from` in the dtype and on the device that the average should have.
    Array as_average(const Array& from) const {
      Array copy = Array::empty(from.shape(), widened(source.dtype()), source.device());
      kernels::copy(from, copy);
      return copy;
    }
  };

  /// Throws unless the model holds its own values, and is laid out as the averages are.
  void require_ready(const char* op) const {
    if (is_swapped_in)
      fail("[{}] the averages are swapped in; let the guard from swap_in end first", op);
    for (const Entry& entry : entries) {
      if (!entry.average.defined() || entry.average.shape() == entry.source.shape()) continue;
      fail("[{}] {} has been sharded or split since the first update; do that before it", op,
           quote(entry.keys[0]));
    }
  }

  std::vector<Entry> entries;
  double decay = 0;
  std::int64_t updates = 0;
  bool is_swapped_in = false;
  SaveStatus status = {kEma};
};

namespace {

thread_local std::vector<std::weak_ptr<EmaState>> made_emas;

}  // namespace

std::vector<EmaStatus> emas_of_this_thread() {
  std::vector<EmaStatus> emas;
  for (const auto& made : made_emas) {
    const std::shared_ptr<EmaState> state = made.lock();
    if (!state) continue;
    EmaStatus ema{{state, &state->status}, {}};
    for (const EmaState::Entry& entry : state->entries) ema.sources.push_back(entry.source);
    emas.push_back(std::move(ema));
  }
  return emas;
}

}  // namespace lockstep::detail

namespace lockstep::optim {

using namespace detail;

EMA::EMA(const std::vector<NamedTensor>& parameters, const std::vector<NamedTensor>& buffers,
         const StateDict& names, const EMAOptions& options)
    : state_(std::make_shared<EmaState>()) {
  set_decay(options.decay);
  const auto follow = [&](const NamedTensor& named, bool is_averaged) {
    EmaState::Entry entry{named.second, is_averaged && is_floating_point(named.second.dtype())};
    for (const auto& [name, tensor] : names) {
      if (array_of(kEma, tensor).is_same_view(entry.values()))
        entry.keys.push_back("module." + name);
    }
    state_->entries.push_back(std::move(entry));
  };
  for (const NamedTensor& parameter : parameters) follow(parameter, true);
  for (const NamedTensor& buffer : buffers) follow(buffer, options.use_buffers);
  std::erase_if(made_emas, [](const auto& made) { return made.expired(); });
  made_emas.emplace_back(state_);
}

void EMA::set_decay(double decay) {
  if (!(decay >= 0 && decay <= 1)) fail("[EMA] decay is {}; it must lie in [0, 1]", decay);
  state_->decay = decay;
}

// A step of SGD is p -= lr * (gradient + weight_decay * p). With these settings, and the weights in
// place of the gradient, it is average += (1 - decay) * (weights - average). So the optimizers'
// kernel does the update, in one pass over memory and few launches.
void EMA::update() {
  state_->require_ready("EMA::update");
  state_->status.require_not_lost("EMA::update");
  const StepRule rule = DynamicArg{SgdRule{.lr = state_->decay - 1, .weight_decay = -1}};
  std::vector<StepSlot> slots;
  const auto launch = [&] {
    if (!slots.empty()) backend(slots[0].parameter.device()).optimizer_step(rule, slots);
    slots.clear();
  };
  for (EmaState::Entry& entry : state_->entries) {
    const Array& values = entry.values();
    if (!entry.average.defined()) {
      entry.average = entry.as_average(values);
      continue;
    }
    // The model may have been moved since the last update.
    entry.average = kernels::to(entry.average, widened(values.dtype()), values.device());
    entry.average.storage().bump_version("EMA::update");
    if (!entry.is_averaged || values.numel() == 0) {
      kernels::copy(values, entry.average);
      continue;
    }
    if (!slots.empty() && slots[0].parameter.device() != values.device()) launch();
    slots.push_back(
        {entry.average, kernels::contiguous(kernels::to(values, entry.average.dtype())), {}});
    // A converted copy is used at once, so that there is never one of the whole model.
    if (!slots.back().gradient.is_same_view(values)) launch();
  }
  launch();
  ++state_->updates;
  state_->status.has_state = true;
}

EMA::SwapGuard EMA::swap_in() const {
  constexpr const char* kOp = "EMA::swap_in";
  state_->require_ready(kOp);
  state_->status.require_not_lost(kOp);
  // All memory is taken first, so that running out of it leaves the model as it is.
  std::vector<Array> own_values;
  own_values.reserve(state_->entries.size());
  for (const EmaState::Entry& entry : state_->entries)
    own_values.push_back(kernels::clone(entry.values()));
  for (std::size_t i = 0; i < own_values.size(); ++i) {
    EmaState::Entry& entry = state_->entries[i];
    entry.own_values = std::move(own_values[i]);
    if (entry.average.defined()) kernels::copy(entry.average, writable(kOp, entry.source));
  }
  state_->is_swapped_in = true;
  return SwapGuard(state_);
}

EMA::SwapGuard::~SwapGuard() {
  for (EmaState::Entry& entry : state_->entries)
    kernels::copy(std::exchange(entry.own_values, {}), writable("EMA::swap_in", entry.source));
  state_->is_swapped_in = false;
}

StateDict EMA::state_dict() const {
  state_->require_ready("EMA::state_dict");
  state_->status.is_saved = true;
  StateDict state{{"n_averaged", stored(state_->updates)}};
  for (const EmaState::Entry& entry : state_->entries) {
    const Array average =
        entry.average.defined() ? entry.average : entry.as_average(entry.values());
    for (const std::string& key : entry.keys) state.insert(key, wrap_like(average, entry.source));
  }
  return watched(state);
}

void EMA::load_state_dict(const StateDict& state) {
  constexpr const char* kOp = "EMA::load_state_dict";
  state_->require_ready(kOp);
  StateReader reader(kOp, state);
  // Load into a copy, so that nothing changes if the state turns out not to fit.
  EmaState loaded = *state_;
  loaded.updates = reader.count("n_averaged");
  for (EmaState::Entry& entry : loaded.entries) {
    Tensor saved;
    for (const std::string& key : entry.keys) saved = reader.take_for(key, entry.source);
    entry.average = loaded.updates > 0 ? entry.as_average(array_of(kOp, saved)) : Array{};
  }
  reader.require_all_taken();
  loaded.status.has_state = loaded.updates > 0;
  loaded.status.is_lost = false;
  *state_ = std::move(loaded);
}

}  // namespace lockstep::optim
