#include <cmath>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/checkpoint/tracked_state.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::detail {

namespace {

/// A sum is finite only if all its terms are, and is quicker than testing each of them.
bool has_finite_sum(const Tensor& tensor) {
  return std::isfinite(wrap(array_of("Checkpoint", tensor)).sum().item());
}

}  // namespace

StateDict collect_state(const TrackedObjects& objects, int rank) {
  StateDict state;
  for (const auto& entry : objects) {
    const Tracked& tracked = entry.second;
    const auto refuse = [&](const std::string& key) {
      fail("[Checkpoint] {} of {} is not finite on rank {}, so the last checkpoint was kept",
           quote(key), quote(entry.first), rank);
    };
    const StateDict own = tracked.get();
    require_values_to_save("Checkpoint", own);
    for (const auto& [key, weight] :
         tracked.weights ? tracked.weights() : std::vector<NamedTensor>{}) {
      if (!has_finite_sum(weight) && isfinite(weight).all().item() == 0) refuse(key);
    }
    // Only NaN is refused here, because a buffer such as a mask may hold infinities on purpose.
    for (const auto& [key, tensor] : own) {
      if (tracked.parameters && !has_finite_sum(tensor) && isnan(tensor).any().item() != 0)
        refuse(key);
      state.insert(message("{}/{}", entry.first, key), tensor);
    }
  }
  require_as_kept("Checkpoint", state);
  return state;
}

void load_state(const TrackedObjects& objects, const StateDict& state, const std::string& file) {
  const std::string error_prefix = message("[Checkpoint] {} does not fit this run", quote(file));
  std::map<std::string, StateDict> saved;
  for (const auto& [name, tensor] : state)
    saved[name.substr(0, name.find('/'))].insert(name.substr(name.find('/') + 1), tensor);
  for (const auto& [name, entries] : saved) {
    if (!objects.contains(name))
      fail("{}: it holds {}, which is not tracked", error_prefix, quote(name));
  }
  for (const auto& [name, tracked] : objects) {
    if (!saved.contains(name) && !tracked.get().empty())
      fail("{}: it has no {}", error_prefix, quote(name));
  }
  // Keep each object's old state, to roll it back if a later object does not fit.
  std::vector<std::pair<const Tracked*, StateDict>> undo;
  for (const auto& [name, tracked] : objects) {
    StateDict before = snapshot_on_cpu(tracked.get());
    try {
      tracked.set(saved[name]);
    } catch (const std::exception& error) {
      for (const auto& [earlier, old_state] : undo) earlier->set(old_state);
      fail("{}, in {}: {}", error_prefix, quote(name), error.what());
    }
    undo.emplace_back(&tracked, std::move(before));
  }
}

StateDict snapshot_on_cpu(const StateDict& state) {
  StateDict copy;
  for (const auto& [key, tensor] : state) {
    const Tensor values = wrap(array_of("Checkpoint", tensor)).to(Device::cpu()).clone();
    copy.insert(key, wrap_like(array_of("Checkpoint", values), tensor));
  }
  return copy;
}

bool have_same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         checksum(wrap(array_of("Checkpoint", a))) == checksum(wrap(array_of("Checkpoint", b)));
}

void keep_learning_rates(Tracked& optimizer) {
  // Checkpoint files store this prefix, so it must not change.
  static constexpr std::string_view kBase = "Optimizer::";
  static constexpr std::string_view kRates = "param_groups.";
  optim::Optimizer* object = optimizer.optimizer;
  optimizer.get = [object, get = optimizer.get] {
    StateDict state = get();
    if (state.contains("param_groups.0.lr")) return state;
    for (const auto& [key, tensor] : object->Optimizer::state_dict()) {
      if (key.starts_with(kRates)) state.insert(std::string(kBase) + key, tensor);
    }
    return state;
  };
  optimizer.set = [object, set = optimizer.set](const StateDict& state) {
    StateDict own;
    StateDict base;
    for (const auto& [key, tensor] : state) {
      if (key.starts_with(kBase)) {
        base.insert(key.substr(kBase.size()), tensor);
      } else {
        own.insert(key, tensor);
      }
    }
    set(own);
    if (base.empty()) return;
    for (const auto& [key, tensor] : object->Optimizer::state_dict()) {
      if (!key.starts_with(kRates)) base.insert(key, tensor);
    }
    object->Optimizer::load_state_dict(base);
  };
}

const LeafObserver* observer_of(const Tensor& tensor) {
  const std::shared_ptr<Node>& node = impl_of("Checkpoint", tensor).node;
  return node && node->leaf ? node->leaf->observer : nullptr;
}

TrackedTensors::TrackedTensors(const TrackedObjects& objects) {
  for (const auto& [name, tracked] : objects) {
    const auto add = [this, &object = name](const auto& entries) {
      for (const auto& [key, tensor] : entries)
        tensors_.emplace_back(message("{}/{}", object, key), tensor);
    };
    if (tracked.weights) {
      add(tracked.weights());
    } else if (tracked.optimizer == nullptr) {
      add(tracked.get());
    }
  }
  for (const auto& [name, tensor] : tensors_) {
    const LeafObserver* observer = observer_of(tensor);
    names_.emplace(&impl_of("Checkpoint", tensor), name);
    if (observer != nullptr) names_.emplace(&impl_of("Checkpoint", observer->grad_holder()), name);
  }
}

std::string TrackedTensors::name_of(const Tensor& parameter) const {
  const auto known = names_.find(&impl_of("Checkpoint", parameter));
  if (known != names_.end()) return known->second;
  // A state dict usually holds another handle to the parameter's elements.
  for (const auto& [name, tensor] : tensors_) {
    if (array_of("Checkpoint", tensor).is_same_view(array_of("Checkpoint", parameter))) return name;
  }
  return "";
}

bool TrackedTensors::are_trained_by(const OptimizerState& optimizer) const {
  return std::ranges::any_of(optimizer.parameters, [this](const Tensor& parameter) {
    return !name_of(parameter).empty();
  });
}

}  // namespace lockstep::detail
