#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/in_place.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/optim/lbfgs.hpp>
#include <lockstep/optim/line_search.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::optim {

using namespace detail;

namespace {

constexpr const char* kLbfgsStep = "LBFGS::step";

/// Checkpoint files store this key. Its rows are this parameter's part of each remembered move and
/// change of the gradient, and then of the last move and the gradient before it.
std::string history_key(std::size_t parameter) { return message("state.{}.history", parameter); }

Tensor dot_product(const Tensor& a, const Tensor& b) { return (a * b).sum(); }
double largest_magnitude(const Tensor& vector) { return abs(vector).max().item(); }

/// The loss as a function of one vector that holds all parameters.
class Objective {
 public:
  Objective(const std::vector<Tensor>& parameters, const std::function<Tensor()>& closure)
      : parameters_(parameters), closure_(closure) {
    bool has_local = false;
    for (const Tensor& parameter : parameters) {
      const Leaf& leaf = leaf_of(kLbfgsStep, parameter);
      if (shard_spec_of(parameter) || !gradient_holder(parameter).is_same(parameter))
        fail("[{}] the model is sharded, but each rank needs all of it", kLbfgsStep);
      if (parameter.dtype() == DType::BFloat16 || parameter.dtype() != parameters[0].dtype() ||
          parameter.device() != parameters[0].device())
        fail("[{}] the parameters must be all float32 or all float64, on one device", kLbfgsStep);
      if (leaf.observer != nullptr) wrapper_ = leaf.observer;
      has_local = has_local || (leaf.observer == nullptr && leaf.requires_grad);
    }
    if (wrapper_ != nullptr && has_local) {
      fail(
          "[{}] only some of the parameters are averaged by a DistributedDataParallel, so the "
          "ranks would make different moves; put all of them in the wrapped module",
          kLbfgsStep);
    }
  }

  Tensor position() const {
    return joined([](const Tensor& parameter) { return parameter; });
  }

  void move_to(const Tensor& position) const {
    std::int64_t first = 0;
    for (const Tensor& parameter : parameters_) {
      const Tensor part = position.slice(0, first, first + parameter.numel());
      kernels::copy(array_of(kLbfgsStep, part.reshape(parameter.shape())),
                    writable(kLbfgsStep, parameter));
      first += parameter.numel();
    }
  }

  /// Returns the loss and the gradient at the present position.
  LinePoint evaluate() {
    ++evaluations;
    const auto run = [&] {
      const EnableGradGuard recording;
      return closure_();
    };
    double loss = 0;
    if (wrapper_ != nullptr) {
      loss = wrapper_->loss_over_ranks(run);
    } else {
      const Tensor own = run();
      if (!own.defined() || own.numel() != 1)
        fail("[{}] the closure must return the loss, which has one element", kLbfgsStep);
      loss = own.item();
    }
    require_reduced(kLbfgsStep, parameters_);
    require_divided(kLbfgsStep, parameters_);
    const auto has_grad = [](const Tensor& parameter) { return parameter.grad().defined(); };
    if (std::ranges::none_of(parameters_, has_grad))
      fail("[{}] no parameter has a gradient; the closure must call backward", kLbfgsStep);
    return {.loss = loss, .grad = joined([&](const Tensor& parameter) {
                            return has_grad(parameter) ? parameter.grad() : zeros_like(parameter);
                          })};
  }

  std::int64_t evaluations = 0;

 private:
  Tensor joined(const std::function<Tensor(const Tensor&)>& part_of) const {
    std::vector<Tensor> parts;
    parts.reserve(parameters_.size());
    for (const Tensor& parameter : parameters_)
      parts.push_back(wrap(array_of(kLbfgsStep, part_of(parameter))).reshape({parameter.numel()}));
    return cat(parts).clone();
  }

  const std::vector<Tensor>& parameters_;
  const std::function<Tensor()>& closure_;
  const LeafObserver* wrapper_ = nullptr;
};

void require_finite(const LinePoint& point) {
  if (std::isfinite(point.loss + largest_magnitude(point.grad))) return;
  fail(
      "[{}] the loss or its gradient is not finite; check the data, lower lr, or use "
      "LineSearch::StrongWolfe",
      kLbfgsStep);
}

}  // namespace

LBFGS::LBFGS(const std::vector<Tensor>& parameters, const LBFGSOptions& options)
    : Optimizer(parameters, options.lr), options_(options) {
  require_non_negative("LBFGS", "tolerance_grad", options.tolerance_grad);
  require_non_negative("LBFGS", "tolerance_change", options.tolerance_change);
  if (std::min({options.max_iter, options.max_eval.value_or(1), options.history_size}) < 1)
    fail("[LBFGS] max_iter, max_eval and history_size must be 1 or more");
}

void LBFGS::step() {
  fail("[{}] it evaluates the loss many times, so give it a closure that does that", kLbfgsStep);
}

/// Adds the last move to the history, now that the gradient after it is known.
void LBFGS::remember(const Tensor& grad) {
  const Tensor change = grad - grad_before_move_;
  const Tensor curvature = dot_product(last_move_, change);
  // A move along which the loss does not curve upwards would make later directions point uphill.
  if (constexpr double kLeastCurvature = 1e-10; curvature.item() <= kLeastCurvature) return;
  history_.push_back({last_move_, change, curvature});
  while (std::ssize(history_) > options_.history_size) history_.pop_front();
}

/// Multiplies the negative gradient by the estimate of the inverse Hessian, without forming that
/// matrix. This is the two-loop recursion.
Tensor LBFGS::direction_for(const Tensor& grad) const {
  Tensor direction = -grad;
  if (history_.empty()) return direction;
  std::vector<Tensor> weights(history_.size());
  for (std::size_t i = history_.size(); i-- > 0;) {
    weights[i] = dot_product(history_[i].move, direction) / history_[i].curvature;
    direction -= weights[i] * history_[i].grad_change;
  }
  const Pair& newest = history_.back();
  direction *= newest.curvature / dot_product(newest.grad_change, newest.grad_change);
  for (std::size_t i = 0; i < history_.size(); ++i) {
    const Tensor excess = dot_product(history_[i].grad_change, direction) / history_[i].curvature;
    direction += (weights[i] - excess) * history_[i].move;
  }
  return direction;
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  SaveStatus& status = OptimizerAccess::state(*this)->status;
  status.require_not_lost(kLbfgsStep);
  const NoGradGuard no_grad;
  Objective objective(parameters(), closure);
  LinePoint here = objective.evaluate();
  require_finite(here);
  Tensor first_loss = stored(here.loss);
  const std::int64_t most_evaluations =
      options_.max_eval.value_or(options_.max_iter + options_.max_iter / 4);

  for (std::int64_t moves = 1; largest_magnitude(here.grad) > options_.tolerance_grad; ++moves) {
    // The first move knows no curvature, so it is kept short.
    const double length =
        last_move_.defined() ? lr() : lr() * std::min(1.0, 1 / abs(here.grad).sum().item());
    if (last_move_.defined()) remember(here.grad);
    const Tensor direction = direction_for(here.grad);
    // Until the move is made, the state says that none was.
    last_move_ = zeros_like(direction);
    grad_before_move_ = here.grad;
    status.has_state = true;
    here.distance = 0;
    here.slope = dot_product(here.grad, direction).item();
    if (here.slope > -options_.tolerance_change) break;

    const Tensor origin = objective.position();
    const auto evaluate_at = [&](double distance) {
      objective.move_to(origin + distance * direction);
      LinePoint point = objective.evaluate();
      point.distance = distance;
      point.slope = dot_product(point.grad, direction).item();
      return point;
    };
    // After the last move without a search, the next step's first evaluation will do.
    LinePoint there{length, here.loss, here.slope, here.grad};
    try {
      if (options_.line_search_fn == LineSearch::StrongWolfe) {
        there = search_strong_wolfe(evaluate_at, here, length,
                                    options_.tolerance_change / largest_magnitude(direction));
      } else if (moves < options_.max_iter) {
        there = evaluate_at(length);
      }
      require_finite(there);
    } catch (...) {
      objective.move_to(origin);
      throw;
    }
    last_move_ = there.distance * direction;
    objective.move_to(origin + last_move_);

    if (moves == options_.max_iter || objective.evaluations >= most_evaluations ||
        largest_magnitude(last_move_) <= options_.tolerance_change ||
        std::abs(there.loss - here.loss) < options_.tolerance_change)
      break;
    here = there;
  }
  return first_loss;
}

StateDict LBFGS::state_dict() const {
  StateDict state;
  for (const auto& [name, value] : Optimizer::state_dict()) state.insert(name, value);
  if (!last_move_.defined()) return state;
  std::vector<Tensor> rows;
  for (const Pair& pair : history_) rows.insert(rows.end(), {pair.move, pair.grad_change});
  rows.insert(rows.end(), {last_move_, grad_before_move_});
  const Tensor table = stack(rows);
  std::int64_t first = 0;
  for (std::size_t i = 0; i < parameters().size(); ++i) {
    state.insert(history_key(i), table.slice(1, first, first + parameters()[i].numel()).clone());
    first += parameters()[i].numel();
  }
  return state;
}

void LBFGS::load_state_dict(const StateDict& state) {
  constexpr const char* kOp = "LBFGS::load_state_dict";
  StateDict rest;
  std::vector<Tensor> columns;
  std::set<std::string> taken;
  if (state.contains(history_key(0))) {
    const Shape first = state.at(history_key(0)).shape();
    if (first.size() != 2 || first[0] < 2 || first[0] % 2 != 0)
      fail("[{}] the history has shape {}; it must have pairs of rows", kOp, first);
    StateReader reader(kOp, state);
    for (std::size_t i = 0; i < parameters().size(); ++i) {
      const Tensor& parameter = parameters()[i];
      columns.push_back(reader.take(history_key(i), {first[0], parameter.numel()})
                            .to(parameter.device(), parameter.dtype()));
      taken.insert(history_key(i));
    }
  }
  for (const auto& [name, value] : state) {
    if (!taken.contains(name)) rest.insert(name, value);
  }
  Optimizer::load_state_dict(rest);

  history_.clear();
  last_move_ = grad_before_move_ = {};
  if (columns.empty()) return;
  const Tensor table = cat(columns, 1);
  const std::int64_t last = table.size(0) - 2;
  for (std::int64_t row = 0; row < last; row += 2) {
    const Tensor move = table[row].clone(), change = table[row + 1].clone();
    history_.push_back({move, change, dot_product(move, change)});
  }
  last_move_ = table[last].clone();
  grad_before_move_ = table[last + 1].clone();
  OptimizerAccess::state(*this)->status.has_state = true;
}

}  // namespace lockstep::optim
