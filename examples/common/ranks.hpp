#pragma once

#include <lockstep/distributed/process_group.hpp>

namespace common {

/// The two process groups that a trainer works with.
struct Ranks {
  /// Every rank of the job.
  lockstep::dist::ProcessGroup world;
  /// The data-parallel group, whose ranks divide each batch among them. It has one rank from each
  /// replica of the model, so it equals `world` unless a replica is split over several ranks.
  lockstep::dist::ProcessGroup replicas;
};

}  // namespace common
