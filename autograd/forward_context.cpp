#include <utility>

#include <lockstep/autograd/autocast.hpp>
#include <lockstep/autograd/forward_context.hpp>
#include <lockstep/autograd/grad_mode.hpp>

namespace lockstep::detail {
namespace {

thread_local std::vector<ForwardScope::Reenter> open_forward_scopes;

/// Puts the calling thread's own context aside for as long as it lives.
class ContextSetAside : NonCopyable {
 public:
  ~ContextSetAside() {
    open_forward_scopes = std::move(scopes_);
    batch_stack() = std::move(batches_);
    restore_noise_state(*noise_);
    exchange_no_grad_guards(guards_);
  }

 private:
  std::shared_ptr<const NoiseState> noise_ = copy_noise_state();
  BatchStack batches_ = std::exchange(batch_stack(), {});
  std::vector<ForwardScope::Reenter> scopes_ = std::exchange(open_forward_scopes, {});
  int guards_ = exchange_no_grad_guards(0);
};

}  // namespace

ForwardScope::ForwardScope(Reenter reenter) { open_forward_scopes.push_back(std::move(reenter)); }

ForwardScope::~ForwardScope() { open_forward_scopes.pop_back(); }

ForwardContext::ForwardContext()
    : autocast_(is_autocast_enabled()), noise_(copy_noise_state()), scopes_(open_forward_scopes) {
  for (const auto& entry : batch_stack()) {
    if (const auto frame = entry.lock())
      batch_frames_.push_back(std::make_shared<const BatchFrame>(*frame));
  }
}

void ForwardContext::run(const std::function<void()>& body) const {
  const ContextSetAside own;
  const AutocastGuard autocast(autocast_);
  batch_stack().assign(batch_frames_.begin(), batch_frames_.end());
  restore_noise_state(*noise_);
  run_in_scopes(0, body);
}

void ForwardContext::run_in_scopes(std::size_t first, const std::function<void()>& body) const {
  if (first == scopes_.size()) return body();
  scopes_[first]([&] { run_in_scopes(first + 1, body); });
}

}  // namespace lockstep::detail
