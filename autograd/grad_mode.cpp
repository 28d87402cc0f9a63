#include <utility>

#include <lockstep/autograd/grad_mode.hpp>

namespace lockstep {
namespace {

thread_local int guard_count = 0;

}  // namespace

bool is_grad_enabled() { return guard_count == 0; }

int detail::no_grad_guards() { return guard_count; }

int detail::exchange_no_grad_guards(int count) { return std::exchange(guard_count, count); }

std::uint64_t& detail::unrecorded_uses() {
  thread_local std::uint64_t count = 0;
  return count;
}

NoGradGuard::NoGradGuard() {
  if (guard_count++ == 0) ++detail::unrecorded_uses();
}

NoGradGuard::~NoGradGuard() { --guard_count; }

EnableGradGuard::EnableGradGuard() : outer_guards_(std::exchange(guard_count, 0)) {}

EnableGradGuard::~EnableGradGuard() { guard_count = outer_guards_; }

}  // namespace lockstep
