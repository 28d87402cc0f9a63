#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/checkpoint/gathered_io.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>
#include <lockstep/distributed/weights.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// Throws if the file would hold only rank 0's version of a parameter that differs by rank.
void require_one_version(const nn::Module& module, const ProcessGroup& world) {
  if (world.size() == 1) return;
  std::string lines;
  for (const auto& [name, tensor] : module.named_parameters())
    lines +=
        message("{} with checksum {:016x}\n", quote(name), checksum(wrap(gather_to_cpu(tensor))));
  if (const auto difference = first_difference(lines, world)) {
    throw CollectiveError(message(
        "[save_weights] rank 0 has {}, where rank {} has {}; make a slice with split_parameter",
        difference->of_rank_0, difference->rank, difference->of_other));
  }
}

}  // namespace

void save_weights(const std::filesystem::path& path, const nn::Module& module,
                  const ProcessGroup& world, const data::Metadata& metadata,
                  ProcessGroup::CallSite site) {
  named_barrier(world, "save_weights", site);
  all_or_none(world, check_kernels);
  DriftCheck::compare_registered(module.named_parameters());
  require_one_version(module, world);
  write_on_rank0(path, module.state_dict(), metadata, world);
}

void load_weights(const std::filesystem::path& path, nn::Module& module, const ProcessGroup& world,
                  nn::LoadOptions options, ProcessGroup::CallSite site) {
  named_barrier(world, "load_weights", site);
  std::optional<SafetensorsReader> file;
  all_or_none(world, [&] {
    if (world.rank() == 0) file.emplace("load_weights", path);
  });
  const StateDict own = module.state_dict();
  StateDict loaded;
  read_and_broadcast(
      file ? &*file : nullptr, world, [&](const auto& entry) { return file->read(entry); },
      [&](const std::string& name, const Tensor& whole) {
        loaded.insert(name, own.contains(name) ? shard_like(whole, own.at(name)) : whole);
      });
  all_or_none(world, [&] { module.load_state_dict(loaded, options); });
}

StateDict gather_state_dict(const StateDict& state) {
  require_as_kept("gather_state_dict", state);
  StateDict wholes;
  for (const auto& [name, tensor] : state)
    wholes.insert(name, wrap(kernels::clone(gather_to_cpu(tensor))));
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
