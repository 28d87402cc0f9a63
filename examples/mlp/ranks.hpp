#pragma once

#include <lockstep/distributed/process_group.hpp>

namespace mlp {

struct Ranks {
  lockstep::dist::ProcessGroup world;
  /// One rank of each copy of the model, which share the batch out. Unless it is split, all ranks.
  lockstep::dist::ProcessGroup replicas;
};

}  // namespace mlp
