#pragma once

/// \file
/// Saving and loading a model's weights as whole tensors, however the model is spread over the
/// ranks.

#include <filesystem>

#include <lockstep/data/safetensors.hpp>
#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::dist {

/// Saves the module's state as a safetensors file, with every sharded tensor gathered whole. This
/// is a collective. Rank 0 writes the file, and only one tensor is gathered at a time. Throws on
/// all ranks if the write fails, or if the file would not hold what was trained: a parameter
/// differs between the ranks, or belongs to a member that was never registered.
void save_weights(const std::filesystem::path& path, const nn::Module& module,
                  const ProcessGroup& world, const data::Metadata& metadata = {},
                  ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

/// Does what `save_weights` does, but writes several files and their index to `folder`, as
/// `data::save_sharded_safetensors` does.
void save_sharded_weights(const std::filesystem::path& folder, const nn::Module& module,
                          const ProcessGroup& world, const data::ShardedSaveOptions& options = {},
                          ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

/// Loads a safetensors file, a sharded model's index or a model's folder into the module. This is a
/// collective. Rank 0 reads and broadcasts one tensor at a time, and each rank keeps its own part.
/// Throws on all ranks if the file cannot be read or does not fit the module, and then changes
/// nothing.
void load_weights(const std::filesystem::path& path, nn::Module& module, const ProcessGroup& world,
                  nn::LoadOptions options = {},
                  ProcessGroup::CallSite site = ProcessGroup::CallSite::current());

/// Returns a CPU copy of a module's or an optimizer's state, with every sharded tensor gathered
/// whole. This is a collective, and every rank gets the result.
StateDict gather_state_dict(const StateDict& state);

/// Returns the shape that `tensor` would have if it were not spread over ranks. A shard has as many
/// dimensions as the whole tensor, but other sizes, and a parameter of another pipeline stage is
/// empty.
Shape whole_shape(const Tensor& tensor);

/// Returns a tensor that shares the elements of `values` and is marked as sharded in the same way
/// as `parameter`. Use it for per-parameter state in the `state_dict` of your own optimizer, so
/// that a checkpoint stores that state whole. Throws if the two shapes differ.
Tensor part_like(const Tensor& values, const Tensor& parameter);

}  // namespace lockstep::dist
