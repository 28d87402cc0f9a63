#pragma once

// Which GPUs a process sees, and which ranks NCCL can connect.

#include <cstdint>
#include <string>
#include <vector>

namespace sim {

/// The machine's GPUs that this process may use, in the order of CUDA's numbers for them.
std::vector<int> visible_gpus();

/// What NCCL's start-up learns about a rank with that current device, as one line.
std::string describe_rank(int device);

struct Obstacle {
  enum class Kind : std::uint8_t { None, DuplicateGpu, NoNetwork, HiddenGpu };
  Kind kind = Kind::None;
  std::string text = {};
};
/// What keeps the ranks with these descriptions from working together.
Obstacle find_obstacle(const std::vector<std::string>& ranks);

}  // namespace sim
