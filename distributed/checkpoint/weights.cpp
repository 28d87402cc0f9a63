#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/io/sharded_safetensors.hpp>
#include <lockstep/distributed/checkpoint/gathered_io.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>
#include <lockstep/distributed/ddp/unregistered_members.hpp>
#include <lockstep/distributed/weights.hpp>
#include <lockstep/nn/live_modules.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// Throws if the file would lack a member that is being trained. One with a wrapper of its own is
/// a model in its own right.
void require_trained_members_registered(const nn::Module& module) {
  for (const auto& [name, tensor] : unregistered_parameters(module)) {
    const Leaf& leaf = leaf_of("save_weights", tensor);
    if (leaf.requires_grad && leaf.observer == nullptr && is_in_optimizer(tensor))
      fail("[save_weights] {} is trained, but would not be saved; register it with add_module",
           name);
  }
}

/// Throws if the file would hold only rank 0's version of a parameter that differs by rank.
void require_one_version(const nn::Module& module, const ProcessGroup& world) {
  if (world.size() == 1) return;
  std::vector<NamedChecksum> own;
  for (const auto& [name, tensor] : module.named_parameters())
    own.push_back({own.size(),
                   checksum(shard_spec_of(tensor) ? wrap(gather_to_cpu(tensor)) : tensor),
                   quote(name)});
  const char* remedy =
      "the file would hold only one of them, so wrap the module in DistributedDataParallel, make a "
      "slice with split_parameter, or save each rank's values with a Checkpoint";
  if (const auto mismatch = find_mismatch(gather_text(to_lines(own), world), remedy))
    throw CollectiveError("[save_weights] " + *mismatch);
}

/// Throws on all ranks unless the module's state is what was trained.
void require_state_as_trained(const nn::Module& module, const ProcessGroup& world) {
  all_or_none(world, [&] {
    check_kernels();
    require_trained_members_registered(module);
    require_values_to_save("save_weights", module.state_dict());
  });
  DriftCheck::compare_registered(module.named_parameters());
  require_one_version(module, world);
}

}  // namespace

void save_weights(const std::filesystem::path& path, const nn::Module& module,
                  const ProcessGroup& world, const data::Metadata& metadata,
                  ProcessGroup::CallSite site) {
  named_barrier(world, "save_weights", site);
  require_state_as_trained(module, world);
  write_on_rank0(path, module.state_dict(), with_format(metadata), world);
}

void save_sharded_weights(const std::filesystem::path& folder, const nn::Module& module,
                          const ProcessGroup& world, const data::ShardedSaveOptions& options,
                          ProcessGroup::CallSite site) {
  constexpr const char* kOp = "save_sharded_weights";
  named_barrier(world, kOp, site);
  require_state_as_trained(module, world);
  std::vector<StateDict> shards;
  std::optional<ReplacingShards> files;
  all_or_none(world, [&] {
    shards = split_into_shards(kOp, module.state_dict(), options.max_shard_size);
    if (world.rank() == 0) files.emplace(kOp, folder, shards.size());
  });
  for (std::size_t i = 0; i < shards.size(); ++i)
    write_on_rank0(files ? files->path(i) : "", shards[i], with_format(options.metadata), world);
  all_or_none(world, [&] {
    if (files) files->commit(shards);
  });
}

void load_weights(const std::filesystem::path& path, nn::Module& module, const ProcessGroup& world,
                  nn::LoadOptions options, ProcessGroup::CallSite site) {
  named_barrier(world, "load_weights", site);
  std::optional<WeightsReader> file;
  all_or_none(world, [&] {
    if (world.rank() == 0) file.emplace("load_weights", path);
  });
  const StateDict own = module.state_dict();
  StateDict loaded;
  read_and_broadcast(
      file ? &file->entries() : nullptr, world,
      [&](const auto& entry) { return file->read(entry); },
      [&](const std::string& name, const Tensor& whole) {
        loaded.insert(name, own.contains(name) ? shard_like(whole, own.at(name)) : whole);
      });
  all_or_none(world, [&] { module.load_state_dict(loaded, options); });
}

StateDict gather_state_dict(const StateDict& state) {
  require_as_kept("gather_state_dict", state);
  StateDict wholes;
  for (const auto& [name, tensor] : state) {
    const Tensor whole = wrap(kernels::clone(gather_to_cpu(tensor)));
    note_values_copied(whole, tensor);
    wholes.insert(name, whole);
  }
  return wholes;
}

Shape whole_shape(const Tensor& tensor) { return detail::whole_shape(tensor); }

Tensor part_like(const Tensor& values, const Tensor& parameter) {
  if (values.shape() != parameter.shape())
    fail("[part_like] the values have shape {}, but the parameter {}", values.shape(),
         parameter.shape());
  return wrap_like(array_of("part_like", values), parameter);
}

}  // namespace lockstep::dist
