#include <lockstep/autograd/in_place.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/sgd.hpp>

namespace lockstep::optim {

using namespace detail;

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options)
    : Optimizer(parameters, options.lr), options_(options), velocities_(this->parameters().size()) {
  require_non_negative("SGD", "momentum", options.momentum);
  require_non_negative("SGD", "dampening", options.dampening);
  require_non_negative("SGD", "weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("[SGD] nesterov needs a momentum above 0 and no dampening, not {} and {}",
         options.momentum, options.dampening);
  }
}

void SGD::step() {
  constexpr const char* kOp = "SGD::step";
  require_exchanged(kOp, parameters());
  std::vector<SgdSlot> slots;
  std::vector<std::pair<Array, Array>> strided;  // Stepped as a copy, and then copied back.
  slots.reserve(parameters().size());
  for (std::size_t i = 0; i < parameters().size(); ++i) {
    const Tensor gradient = parameters()[i].grad();
    if (!gradient.defined()) continue;
    const Array& values = writable(kOp, parameters()[i]);
    SgdSlot& slot = slots.emplace_back();
    slot.parameter = kernels::contiguous(values);
    slot.gradient = array_of(kOp, gradient);
    if (!values.is_contiguous()) strided.emplace_back(slot.parameter, values);
    if (options_.momentum == 0) continue;

    Tensor& velocity = velocities_[i];
    slot.first_step = !velocity.defined();
    // `to` follows a module that was moved or converted after training began.
    velocity = slot.first_step ? wrap(Array::empty_like(values))
                               : velocity.to(values.device(), values.dtype());
    slot.velocity = array_of(kOp, velocity);
  }
  kernels::sgd_step(
      {lr(), options_.momentum, 1 - options_.dampening, options_.weight_decay, options_.nesterov},
      slots);
  for (const auto& [stepped, original] : strided) kernels::copy(stepped, original);
}

}  // namespace lockstep::optim
