#pragma once

// Joins the states of all ranks for one file, and deals them out again. Rank 0's tensors are named
// "object/key". Another rank's tensor is stored only if it differs from rank 0's, and is named
// "@rank/object/key".

#include <lockstep/distributed/checkpoint/checkpoint_file.hpp>
#include <lockstep/distributed/checkpoint/parameter_order.hpp>

namespace lockstep::detail {

struct CheckpointContents {
  StateDict tensors;
  std::map<std::string, std::uint64_t> checksums;
};

/// Collects on rank 0 the tensors that the file will hold, with their checksums. This is a
/// collective. The ranks compare checksums, so only tensors that differ from rank 0's are sent.
/// Sharded tensors are returned as shards, and are gathered again one by one as the file is
/// written.
///
/// If `copies` is set, rank 0 gets whole copies on the CPU, which training cannot change, and the
/// other ranks get no tensors.
CheckpointContents gather_rank_states(const StateDict& own, bool copies,
                                      const dist::ProcessGroup& world);

/// Returns this rank's part of each tensor in a file that `saved_ranks` ranks wrote. This is a
/// collective, and `saved` is null except on rank 0. `orders` has an entry for each optimizer.
StateDict read_rank_state(const CheckpointReader* saved, int saved_ranks,
                          const TrackedObjects& objects,
                          const std::map<std::string, ParameterOrder>& orders,
                          const dist::ProcessGroup& world);

}  // namespace lockstep::detail
