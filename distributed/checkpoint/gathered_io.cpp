#include <deque>

#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/checkpoint/gathered_io.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>

namespace lockstep::detail {

Array gather_to_cpu(const Tensor& tensor) {
  const Array own = kernels::to(array_of("save", tensor), tensor.dtype(), Device::cpu());
  return shard_spec_of(tensor) ? kernels::contiguous(shard_spec_of(tensor)->gather_whole(own))
                               : own;
}

Tensor shard_like(const Tensor& whole, const Tensor& like) {
  return whole.shape() == whole_shape(like) ? shard_to_load("load", "", whole, like) : whole;
}

void write_on_rank0(const std::filesystem::path& path, const StateDict& tensors,
                    const data::Metadata& metadata, const dist::ProcessGroup& world) {
  std::deque<Tensor> ungathered;
  for (const auto& [name, tensor] : in_file_order(tensors)) {
    if (shard_spec_of(tensor)) ungathered.push_back(tensor);
  }
  std::exception_ptr failure;
  try {
    const auto join = [&](const Tensor& tensor) {
      if (shard_spec_of(tensor)) ungathered.pop_front();
      return gather_to_cpu(tensor);
    };
    if (world.rank() == 0) write_safetensors(path, tensors, metadata, join);
  } catch (const dist::CollectiveError&) {
    throw;
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  // Every rank must take part in gathering every sharded tensor. The other ranks do so here, while
  // rank 0 writes. If rank 0's write failed midway, it joins the remaining gathers here too.
  for (const Tensor& shard : ungathered) gather_to_cpu(shard);
  all_or_none(world, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void read_and_broadcast(const std::vector<SafetensorsReader::Entry>* entries,
                        const dist::ProcessGroup& world,
                        const std::function<Tensor(const SafetensorsReader::Entry&)>& read,
                        const std::function<void(const std::string&, const Tensor&)>& receive) {
  const auto count = static_cast<std::size_t>(
      world.sum(entries != nullptr ? static_cast<double>(entries->size()) : 0));
  for (std::size_t i = 0; i < count; ++i) {
    const SafetensorsReader::Entry* entry = entries != nullptr ? &(*entries)[i] : nullptr;
    const std::string name = gather_text(entry != nullptr ? entry->name : "", world)[0];
    Tensor whole;
    all_or_none(world, [&] {
      if (entry != nullptr) whole = read(*entry);
    });
    receive(name, broadcast_any(whole, 0, world));
  }
}

}  // namespace lockstep::detail
