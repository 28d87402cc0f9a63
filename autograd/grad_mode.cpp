#include <utility>

#include <lockstep/autograd/grad_mode.hpp>

namespace lockstep {
namespace {

thread_local int guard_count = 0;

}  // namespace

bool is_grad_enabled() { return guard_count == 0; }

int detail::no_grad_guards() { return guard_count; }

int detail::exchange_no_grad_guards(int count) { return std::exchange(guard_count, count); }

NoGradGuard::NoGradGuard() { ++guard_count; }

NoGradGuard::~NoGradGuard() { --guard_count; }

}  // namespace lockstep
