// A FullySharded layer keeps only a shard of each parameter, and gathers it when it is needed.
//
// During a forward, each parameter's handle points to a gathered copy, whose backward is a
// reduce-scatter. The layer's ops know nothing of that, and save the copy for their backward as
// usual. That would keep it in memory. So a pack hook saves the shard in its place, and the unpack
// hook gathers it again in backward.

#include <lockstep/autograd/forward_context.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>
#include <lockstep/distributed/fully_sharded.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>
#include <lockstep/nn/layer_call.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kFullySharded = "FullySharded";

/// Collects the parameters of `module` and its children, except those of nested FullySharded
/// layers.
void collect_parameters(const nn::Module& module, std::vector<Tensor>& found) {
  if (dynamic_cast<const FullyShardedBase*>(&module) != nullptr) return;
  for (const auto& [name, tensor] : ModuleAccess::own_parameters(module)) found.push_back(tensor);
  for (const auto& [name, child] : ModuleAccess::children(module))
    collect_parameters(*child, found);
}

/// Gathers one parameter again for backward. If several ops have saved it, it is gathered for the
/// first that reads it, and freed after the last.
struct Regather {
  /// `has_read` is the flag of the op that reads it now.
  Array read(const Array& shard, bool& has_read) {
    Array result = whole = whole.defined() ? whole : spec->gather(shard);
    has_read = true;
    std::erase_if(readers, [](const auto& reader) { return reader.expired(); });
    if (std::ranges::all_of(readers, [](const auto& reader) { return *reader.lock(); })) {
      whole = {};
      for (const auto& reader : readers) *reader.lock() = false;  // A retained graph may run again.
    }
    return result;
  }

  std::shared_ptr<const MeshShardSpec> spec;
  std::vector<std::weak_ptr<bool>> readers = {};  ///< One flag for each op that has saved it.
  Array whole = {};
};

/// While this object lives, the parameters that were added to it are whole.
class GatheredParameters : NonCopyable {
 public:
  ~GatheredParameters() {
    for (const Entry& entry : entries_) swap_contents(entry.parameter, entry.shard);
  }

  void add(const Tensor& parameter) {
    const auto spec = MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter);
    if (!spec) return;  // The weight is tied, and has been gathered already.
    const Tensor whole = dist::unshard(parameter);
    entries_.push_back({parameter, whole, std::make_shared<Regather>(Regather{spec})});
    swap_contents(parameter, whole);
    require_values(parameter);
  }

  /// Returns whether `array` is a view of one of the gathered parameters.
  bool contains(const Array& array) const { return find(array) != entries_.end(); }

  /// The pack hook. In place of a view of a gathered parameter, it saves the shard.
  std::optional<SavedTensor> pack(const Array& value) const {
    const auto entry = find(value);
    if (entry == entries_.end()) return std::nullopt;
    const auto has_read = std::make_shared<bool>(false);
    entry->regather->readers.push_back(has_read);
    return SavedTensor{
        array_of(kFullySharded, entry->shard),
        [regather = entry->regather, has_read, view = value.layout()](const Array& shard) {
          return regather->read(shard, *has_read).with_layout(view);
        }};
  }

  void require_unchanged() const {
    for (const Entry& entry : entries_) {
      const Storage& storage = array_of(kFullySharded, entry.parameter).storage();
      if (storage.version() != 0)
        fail("[{}] {} changed a parameter during forward, when it is only a copy", kFullySharded,
             storage.last_writer());
    }
  }

 private:
  struct Entry {
    Tensor parameter;  ///< The module's own handle, which points to the gathered copy for now.
    Tensor shard;      ///< Holds what that handle pointed to before.
    std::shared_ptr<Regather> regather;
  };

  std::vector<Entry>::const_iterator find(const Array& array) const {
    return std::ranges::find(entries_, &array.storage(), [](const Entry& entry) {
      return &array_of(kFullySharded, entry.parameter).storage();
    });
  }

  static void swap_contents(const Tensor& a, const Tensor& b) {
    std::swap(*TensorAccess::impl(a), *TensorAccess::impl(b));
  }

  std::vector<Entry> entries_;
};

}  // namespace

FullyShardedBase::FullyShardedBase(std::unique_ptr<nn::Module> module,
                                   const dist::ProcessGroup& world)
    : module_(module.get()) {
  collect_parameters(*module, shards_);
  require_same_model(kFullySharded, module->named_parameters(), world);
  for (const Tensor& parameter : shards_) {
    if (!MeshShardSpec::suits_replicas(parameter, world))
      fail(
          "[{}] a parameter is tied or split already, and must be sharded over the group of its "
          "replicas, such as mesh.data()",
          kFullySharded);
    if (MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter)) continue;
    world.broadcast(parameter, 0);
    MeshShardSpec::shard(parameter, world);
  }
  ModuleAccess::adopt_unnamed(*this, std::move(module));
}

Tensor FullyShardedBase::with_whole_parameters(const std::function<Tensor()>& forward) {
  const TraceScope traced("forward");
  refuse_capture("gathers sharded parameters");
  GatheredParameters gathered;
  for (const Tensor& parameter : shards_) gathered.add(parameter);
  const SavedTensorHooks hooks([&](const Array& value) { return gathered.pack(value); });
  // If the layer calls `recompute`, that part of its forward needs whole parameters again.
  const ForwardScope scope([shards = shards_](const std::function<void()>& part) {
    GatheredParameters again;
    for (const Tensor& parameter : shards) again.add(parameter);
    part();
  });
  const Tensor output = call_layer(*this, forward);
  gathered.require_unchanged();
  // An output that views a parameter would keep the gathered copy in memory.
  return gathered.contains(array_of(kFullySharded, output)) ? output.clone() : output;
}

void FullyShardedBase::refuse_one_input() {
  fail("[{}] this module's forward does not take one tensor", kFullySharded);
}

}  // namespace lockstep::detail

namespace lockstep::dist {

Tensor unshard(const Tensor& parameter) {
  using namespace detail;
  const auto spec = MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter);
  if (!spec) return parameter;
  refuse_capture("gathers sharded parameters");
  Tensor whole = record_linear(
      kFullySharded, parameter, [spec](const Array& shard) { return spec->gather(shard); },
      [spec](const Array& grad) {
        const Tensor mean = spec->start_reduce_scatter(grad, ReduceOp::Avg, false).wait();
        return array_of(kFullySharded, mean);
      },
      /*communicates=*/true);
  return with_placement(std::move(whole), spec->unsharded_placement());
}

}  // namespace lockstep::dist
