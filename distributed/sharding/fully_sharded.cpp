// A FullySharded layer keeps only a shard of each parameter, and gathers it when it is needed.
//
// During a forward, each parameter's handle points to a gathered copy, whose backward is a
// reduce-scatter. The layer's ops know nothing of that, and save the copy for their backward as
// usual. That would keep it in memory. So a pack hook saves the shard in its place, and the unpack
// hook gathers it again in backward.
//
// prefetcher.cpp runs these collectives in the background, while other layers compute.

#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/forward_context.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/ddp/replicas.hpp>
#include <lockstep/distributed/fully_sharded.hpp>
#include <lockstep/distributed/sharding/prefetcher.hpp>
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

using FlatSpec = std::shared_ptr<const MeshShardSpec>;
using ShardedParameters = std::vector<std::shared_ptr<ShardedParameter>>;

/// Returns `whole`, which was gathered from `parameter`, as a tensor whose backward is a
/// reduce-scatter. With a prefetcher, backward goes on to the next layer while that is under way.
Tensor record_gathered(const Tensor& parameter, const FlatSpec& spec, Array whole,
                       const std::weak_ptr<Prefetcher>& overlapping) {
  const auto rule = [spec, overlapping](BackwardStep& step) {
    const auto gather = [spec](const Array& shard) { return spec->gather(shard); };
    const auto scatter = [spec](const Array& grad) -> Array {
      return spec->start_reduce_scatter(grad, dist::ReduceOp::Avg, {}).wait();
    };
    const auto prefetcher = overlapping.lock();
    if (!prefetcher || is_grad_enabled())
      return step.give(0, record_linear(kFullySharded, step.grad(), scatter, gather, true));

    const Array& grad = array_of(kFullySharded, step.grad());
    postpone_rule(
        [gather, mean = prefetcher->start_scatter(*spec, grad)](BackwardStep& rest) {
          const auto finish = [mean](const Array& /*grad*/) -> Array { return mean.wait(); };
          rest.give(0, record_linear(kFullySharded, rest.grad(), finish, gather, true));
        },
        prefetcher->most_scattering() * element_size(grad.dtype()));
  };
  Tensor result = record(kFullySharded, std::move(whole), {&parameter}, {}, rule);
  if (const auto& node = impl_of(kFullySharded, result).node) node->communicates = true;
  place_communicated(kFullySharded, result, parameter);
  return with_placement(std::move(result), spec->unsharded_placement());
}

/// Gathers one parameter again for backward. If several ops have saved it, it is gathered for the
/// first that reads it, and freed after the last.
struct Regather {
  /// `has_read` is the flag of the op that reads it now.
  Array read(const Array& shard, bool& has_read) {
    Array result = whole = whole.defined() ? whole : gather(shard);
    has_read = true;
    std::erase_if(readers, [](const auto& reader) { return reader.expired(); });
    if (std::ranges::all_of(readers, [](const auto& reader) { return *reader.lock(); })) {
      whole = {};
      for (const auto& reader : readers) *reader.lock() = false;  // A retained graph may run again.
    }
    return result;
  }

  Array gather(const Array& shard) const {
    const auto sharded = parameter.lock();
    if (!sharded || !sharded->prefetcher || !is_backward_running()) return spec->gather(shard);
    return sharded->prefetcher->gather(sharded, GatherPass::Backward, *spec, shard);
  }

  std::weak_ptr<ShardedParameter> parameter;
  FlatSpec spec;
  std::vector<std::weak_ptr<bool>> readers = {};  ///< One flag for each op that has saved it.
  Array whole = {};
};

/// While this object lives, the parameters that were added to it are whole.
class GatheredParameters : NonCopyable {
 public:
  ~GatheredParameters() {
    for (const Entry& entry : entries_) swap_contents(entry.parameter, entry.shard);
  }

  void add(const ShardedParameters& layer) {
    const GatherPass pass = is_backward_running() ? GatherPass::Recomputation
                            : is_grad_enabled()   ? GatherPass::Forward
                                                  : GatherPass::Evaluation;
    // In backward, this check would have to wait for the reduce-scatters that are under way.
    if (!layer.empty() && layer[0]->prefetcher && pass != GatherPass::Recomputation)
      layer[0]->prefetcher->begin_forward(*layer[0], pass);
    for (const auto& parameter : layer) add(parameter, pass);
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

  void add(const std::shared_ptr<ShardedParameter>& sharded, GatherPass pass) {
    const Tensor& parameter = sharded->tensor;
    const auto spec = MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter);
    if (!spec) return;  // The weight is tied, and has been gathered already.
    const Array& shard = array_of(kFullySharded, parameter);
    const auto& prefetcher = sharded->prefetcher;
    const Tensor whole = record_gathered(
        parameter, spec,
        prefetcher ? prefetcher->gather(sharded, pass, *spec, shard) : spec->gather(shard),
        prefetcher);
    entries_.push_back({parameter, whole, std::make_shared<Regather>(Regather{sharded, spec})});
    swap_contents(parameter, whole);
    require_values(parameter);
  }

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
                                   const dist::ProcessGroup& world,
                                   const dist::FullyShardedOptions& options)
    : module_(module.get()) {
  std::vector<Tensor> parameters;
  collect_parameters(*module, parameters);
  require_same_model(kFullySharded, module->named_parameters(), world);
  for (const Tensor& parameter : parameters) {
    if (!MeshShardSpec::suits_replicas(parameter, world))
      fail(
          "[{}] a parameter is tied or split already, and must be sharded over the group of its "
          "replicas, such as mesh.data()",
          kFullySharded);
    if (MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter)) continue;
    world.broadcast(parameter, 0);
    MeshShardSpec::shard(parameter, world);
  }
  std::int64_t elements = 0;
  for (const Tensor& parameter : parameters)
    elements += MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter)->unsharded_elements();
  const auto prefetcher = options.overlap && world.size() > 1 ? Prefetcher::of(world) : nullptr;
  for (const Tensor& parameter : parameters) {
    shards_.push_back(std::make_shared<ShardedParameter>(
        ShardedParameter{parameter, prefetcher, elements, GroupAccess::group(world).next_tag()}));
  }
  ModuleAccess::adopt_unnamed(*this, std::move(module));
}

Tensor FullyShardedBase::with_whole_parameters(const std::function<Tensor()>& forward) {
  const TraceScope traced("forward");
  GatheredParameters gathered;
  gathered.add(shards_);
  const SavedTensorHooks hooks([&](const Array& value) { return gathered.pack(value); });
  // If the layer calls `recompute`, that part of its forward needs whole parameters again.
  const ForwardScope scope([shards = shards_](const std::function<void()>& part) {
    GatheredParameters again;
    again.add(shards);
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
  return record_gathered(parameter, spec, spec->gather(array_of(kFullySharded, parameter)),
                         GroupAccess::group(spec->group()).prefetcher);
}

}  // namespace lockstep::dist
