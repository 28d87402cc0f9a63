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

/// The shape that a parameter has on one rank alone. Go by this to choose parameters, as for weight
/// decay, since a shard is flat and another stage's parameter is empty.
Shape whole_shape(const Tensor& tensor);

/// A handle on `values`, marked as the same part of a whole that `parameter` is. In a state, it is
/// then stored whole. For the averages of an optimizer of your own.
Tensor part_like(const Tensor& values, const Tensor& parameter);

}  // namespace lockstep::dist
