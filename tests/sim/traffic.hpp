#pragma once

// Counts the bytes that the simulated GPU's work moves. simulator.hpp says what the counts mean.

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "simulator.hpp"

namespace sim {

// Call these functions with the machine's mutex held.

bool is_counting_traffic();
/// Counts one launch of a library's kernel or of a copy. It is taken to move each operand once.
void count_launch(const char* name, std::int64_t bytes);

/// Counts the sectors that one launch of a kernel moves.
class SectorCounter {
 public:
  /// Notes an access to device memory by the running thread. `instruction` is the address of the
  /// code that made it.
  void access(const void* instruction, std::uintptr_t address, std::size_t bytes, bool write);
  /// Call it before each lane of a warp takes its turn.
  void next_lane();
  /// Call it when all the lanes of a warp have had their turn.
  void end_round();
  /// Adds the launch to the counts of the function at that address.
  void report(const void* kernel) const;

 private:
  /// One load or store in the kernel's code. The lanes run one after another here, but together on
  /// a GPU. So the n-th execution by each lane in a round is taken to be the warp's n-th request.
  struct Instruction {
    std::size_t executions = 0;                         ///< By the running lane, in this round.
    std::vector<std::vector<std::uintptr_t>> requests;  ///< The sectors of each.
  };

  std::unordered_map<const void*, Instruction> instructions_;
  /// The sectors that have been read and those written, as one mask for every 64 sectors.
  std::unordered_map<std::uintptr_t, std::uint64_t> read_, written_;
  std::int64_t requested_ = 0;
};

}  // namespace sim
