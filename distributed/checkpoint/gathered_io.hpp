#pragma once

// Moving tensors between all ranks and a file of rank 0's, with only one of them whole at a time.

#include <lockstep/data/io/safetensors_file.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Collective if the tensor is a piece. It is joined on the CPU, so a GPU needs no room for it.
Array whole_on_cpu(const Tensor& tensor);

/// If `like` is a piece of such a tensor, the same piece of `whole`. Otherwise all of it.
Tensor part_to_keep(const Tensor& whole, const Tensor& like);

/// Collective. Writes rank 0's `tensors`. The other ranks' must have the same pieces, in order.
void write_together(const std::filesystem::path& path, const StateDict& tensors,
                    const data::Metadata& metadata, const dist::ProcessGroup& world);

/// Collective. For each of rank 0's `names`, it calls `read`, and then all call `receive`.
void read_together(
    const std::vector<std::string>& names, const dist::ProcessGroup& world,
    const std::function<Tensor(std::size_t index)>& read,
    const std::function<void(const std::string& name, const Tensor& whole)>& receive);

}  // namespace lockstep::detail
