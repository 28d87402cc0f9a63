#pragma once

// Moves tensors between all ranks and a file that only rank 0 opens. Sharded tensors are gathered
// one at a time, so no rank needs memory for the whole model.

#include <lockstep/data/io/safetensors_file.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Returns the whole tensor on the CPU. If the tensor is a shard, this is a collective. The shards
/// are joined on the CPU, so the whole tensor does not have to fit on a GPU.
Array gather_to_cpu(const Tensor& tensor);

/// Returns the shard of `whole` that corresponds to `like`. Returns all of `whole` if `like` is not
/// a shard, or is a shard of a tensor with another shape.
Tensor shard_like(const Tensor& whole, const Tensor& like);

/// Writes rank 0's `tensors` to a safetensors file. This is a collective. Every rank must pass its
/// shards of the same tensors in the same order. If the write fails, all ranks throw.
void write_on_rank0(const std::filesystem::path& path, const StateDict& tensors,
                    const data::Metadata& metadata, const dist::ProcessGroup& world);

/// Broadcasts the tensors of a file one at a time. This is a collective. Only rank 0 passes
/// `entries`. For each of them, rank 0 calls `read`, and then every rank calls `receive` with
/// the result.
void read_and_broadcast(
    const std::vector<SafetensorsReader::Entry>* entries, const dist::ProcessGroup& world,
    const std::function<Tensor(const SafetensorsReader::Entry&)>& read,
    const std::function<void(const std::string& name, const Tensor& whole)>& receive);

}  // namespace lockstep::detail
