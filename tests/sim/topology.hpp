#pragma once

// Which GPUs a process sees, and which ranks NCCL can connect.

#include <cstdint>
#include <string>
#include <vector>

namespace sim {

/// Returns the physical GPUs that this process may use. Element i is the GPU that CUDA calls device
/// i.
std::vector<int> visible_gpus();

/// Returns what NCCL learns at start-up about a rank that uses `device`, as one line of text.
std::string describe_rank(int device);

/// A reason why NCCL cannot connect some ranks, with its error text.
struct Obstacle {
  enum class Kind : std::uint8_t { None, DuplicateGpu, NoNetwork, HiddenGpu };
  Kind kind = Kind::None;
  std::string text = {};
};
/// Finds what stops these ranks from connecting, if anything. Each is a line from `describe_rank`.
Obstacle find_obstacle(const std::vector<std::string>& ranks);

}  // namespace sim
