#pragma once

/// \file
/// Loads a data set once on each host, and shares it among the ranks there.

#include <functional>
#include <string>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/data/safetensors.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::dist {

/// What the ranks of a host share.
struct HostData {
  StateDict tensors;             ///< The tensors, whose memory is shared.
  data::Metadata metadata = {};  ///< Any text that goes with them. Each rank gets a copy.
};

/// Calls `load` on one rank of each host, and returns its result on all of that host's ranks. This
/// is a collective.
///
///     const dist::HostData digits = dist::load_once_per_host(
///         world, path, [&] { return dist::HostData{data::load_npz(path)}; });
///
/// `key` says what `load` reads, such as a file's path. Ranks share only if their keys are equal.
/// Any of them may be the one that loads, so `load` must not call a collective. The others wait for
/// it, up to the job's timeout.
///
/// The tensors lie in one block of shared memory, which has no name and is freed with the last of
/// them. It is copy-on-write, so a rank that changes a tensor changes only its own.
///
/// If `load` throws, or returns a tensor that is not on the CPU, all ranks throw an `Error` with
/// the same message.
HostData load_once_per_host(const ProcessGroup& world, const std::string& key,
                            const std::function<HostData()>& load,
                            ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

}  // namespace lockstep::dist
