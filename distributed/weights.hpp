#pragma once

// Weights of a model that is spread over the ranks, in any way or none, as those of a whole one.

#include <filesystem>

#include <lockstep/data/safetensors.hpp>
#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::dist {

/// Collective. Rank 0 writes the file that `data::save_safetensors` would write of the whole
/// module, one tensor at a time. Replicas that have drifted apart are refused.
void save_weights(const std::filesystem::path& path, const nn::Module& module,
                  const ProcessGroup& world, const data::Metadata& metadata = {},
                  ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

/// Collective. Rank 0 reads a safetensors file, one tensor at a time, and every rank keeps its
/// part. Changes nothing if it throws.
void load_weights(const std::filesystem::path& path, nn::Module& module, const ProcessGroup& world,
                  nn::LoadOptions options = {},
                  ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

/// Collective. A module's or an optimizer's state with every tensor whole, as copies on the CPU.
StateDict gather_state_dict(const StateDict& state);

}  // namespace lockstep::dist
