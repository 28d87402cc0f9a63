#include <utility>

#include <lockstep/autograd/autocast.hpp>

namespace lockstep {
namespace {

thread_local bool autocast_enabled = false;

}  // namespace

bool is_autocast_enabled() { return autocast_enabled; }

AutocastGuard::AutocastGuard(bool enabled)
    : was_enabled_(std::exchange(autocast_enabled, enabled)) {}
AutocastGuard::~AutocastGuard() { autocast_enabled = was_enabled_; }

}  // namespace lockstep
