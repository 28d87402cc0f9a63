#include <lockstep/core/message.hpp>
#include <lockstep/data/tensorboard/events.hpp>

namespace lockstep::detail {

void require_event_support() {
  fail(
      "[SummaryWriter] Lockstep was built without protozero; install libprotozero-dev, and build "
      "again");
}

// A SummaryWriter cannot be made, so nothing calls these.
std::string version_event(double /*time*/) { return {}; }
std::string restart_event(double /*time*/, std::int64_t /*step*/) { return {}; }
std::string scalar_event(double /*time*/, std::int64_t /*step*/, const std::string& /*tag*/,
                         float /*value*/) {
  return {};
}

}  // namespace lockstep::detail
