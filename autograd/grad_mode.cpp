#include <utility>

#include <lockstep/autograd/grad_mode.hpp>

namespace lockstep {
namespace {

thread_local bool grad_enabled = true;

}  // namespace

bool is_grad_enabled() { return grad_enabled; }

NoGradGuard::NoGradGuard() : was_enabled_(std::exchange(grad_enabled, false)) {}

NoGradGuard::~NoGradGuard() { grad_enabled = was_enabled_; }

}  // namespace lockstep
