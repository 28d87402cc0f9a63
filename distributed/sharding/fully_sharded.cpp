// For the length of a forward, each parameter's handle is pointed at a gathered copy, whose
// backward is a reduce-scatter. The ops in between know nothing of that, and save the copy for
// their own backward as usual, which would keep it in memory. So afterwards they are given the
// shard to keep instead, and gather it again when their turn comes.

#include <unordered_set>

#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/fully_sharded.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kFullySharded = "FullySharded";

/// Leaves out those that a FullySharded further down looks after.
void collect_parameters(const nn::Module& module, std::vector<Tensor>& found) {
  if (dynamic_cast<const FullyShardedBase*>(&module) != nullptr) return;
  for (const auto& [name, tensor] : ModuleAccess::own_parameters(module)) found.push_back(tensor);
  for (const auto& [name, child] : ModuleAccess::children(module))
    collect_parameters(*child, found);
}

Tensor gather_with_gradient(const Tensor& shard, const std::shared_ptr<const MeshShardSpec>& cut) {
  Tensor whole = record(
      kFullySharded, cut->gather(array_of(kFullySharded, shard)), {&shard}, {},
      [cut](BackwardStep& step) {
        step.give(
            0, array_of(kFullySharded,
                        cut->start_reduce_scatter(step.grad(), dist::ReduceOp::Avg, false).wait()));
      });
  if (const auto& node = impl_of(kFullySharded, whole).node) node->communicates = true;
  return whole;
}

/// A parameter as the backward of the ops that saved it gets it.
struct Regathered {
  std::shared_ptr<const MeshShardSpec> cut;
  Saved shard;
  int readers = 0;
  int reads = 0;
  Array whole = {};  ///< From the first reader until the last.
};

/// Makes the node keep the shard in place of its saved value, which is a view of the whole.
void save_shard_instead(Node& node, std::size_t slot,
                        const std::shared_ptr<Regathered>& parameter) {
  ++parameter->readers;
  const Layout view = std::exchange(node.saved[slot], parameter->shard).array.layout();
  node.backward = [&node, slot, view, parameter,
                   backward = std::move(node.backward)](BackwardStep& step) {
    if (!parameter->whole.defined())
      parameter->whole = parameter->cut->gather(parameter->shard.array);
    node.saved[slot] = {parameter->whole.with_layout(view)};
    backward(step);
    node.saved[slot] = parameter->shard;
    if (++parameter->reads % parameter->readers == 0) parameter->whole = {};
  };
}

/// While it lives, the parameters are whole.
class WholeForNow {
 public:
  WholeForNow() = default;
  WholeForNow(const WholeForNow&) = delete;
  WholeForNow& operator=(const WholeForNow&) = delete;
  ~WholeForNow() {
    for (const Lent& lent : lent_) swap(lent.handle, lent.other);
  }

  void add(const Tensor& parameter) {
    const auto cut = MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter);
    if (!cut) return;  // A tied weight, which is whole already.
    const Array& shard = array_of(kFullySharded, parameter);
    lent_.push_back(
        {parameter, gather_with_gradient(parameter, cut),
         std::make_shared<Regathered>(Regathered{cut, {shard, shard.storage().version()}})});
    swap(parameter, lent_.back().other);
  }

  /// Null unless `array` views one of the whole parameters.
  std::shared_ptr<Regathered> find(const Array& array) const {
    for (const Lent& lent : lent_) {
      if (array.defined() && &array.storage() == &array_of(kFullySharded, lent.handle).storage())
        return lent.for_backward;
    }
    return nullptr;
  }

  /// Goes through the ops between `inputs` and `output`.
  void release_from_graph(const std::vector<Tensor>& inputs, const Tensor& output) const {
    std::unordered_set<const Node*> seen{nullptr};
    for (const Tensor& input : inputs) {
      if (input.defined()) seen.insert(node_of(impl_of(kFullySharded, input)).get());
    }
    for (std::vector<Node*> stack{node_of(impl_of(kFullySharded, output)).get()}; !stack.empty();) {
      Node* node = stack.back();
      stack.pop_back();
      if (!seen.insert(node).second) continue;
      for (std::size_t slot = 0; slot < node->saved.size(); ++slot) {
        if (const auto parameter = find(node->saved[slot].array))
          save_shard_instead(*node, slot, parameter);
      }
      for (const auto& input : node->inputs) stack.push_back(input.get());
    }
  }

  void require_unchanged() const {
    for (const Lent& lent : lent_) {
      const Storage& storage = array_of(kFullySharded, lent.handle).storage();
      if (storage.version() != 0)
        fail("[{}] {} changed a parameter during forward, when it is only a copy", kFullySharded,
             storage.last_writer());
    }
  }

 private:
  struct Lent {
    Tensor handle;
    Tensor other;  ///< Holds the shard meanwhile.
    std::shared_ptr<Regathered> for_backward;
  };

  static void swap(const Tensor& a, const Tensor& b) {
    std::swap(*TensorAccess::impl(a), *TensorAccess::impl(b));
  }

  std::vector<Lent> lent_;
};

}  // namespace

FullyShardedBase::FullyShardedBase(std::unique_ptr<nn::Module> module,
                                   const dist::ProcessGroup& world)
    : module_(module.get()) {
  collect_parameters(*module, shards_);
  std::string description;
  for (const auto& [name, tensor] : module->named_parameters())
    description += message("{}, {} {}\n", quote(name), tensor.dtype(), whole_shape(tensor));
  if (const auto difference = first_difference(description, world)) {
    throw dist::CollectiveError(
        message("[{}] the ranks' modules differ: rank 0 has {}, where rank {} has {}",
                kFullySharded, difference->of_rank_0, difference->rank, difference->of_other));
  }
  for (const Tensor& parameter : shards_) {
    const auto cut = std::static_pointer_cast<const MeshShardSpec>(shard_spec_of(parameter));
    if (cut && !cut->suits_replicas(world))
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

Tensor FullyShardedBase::with_whole_parameters(const std::vector<Tensor>& inputs,
                                               const std::function<Tensor()>& forward) {
  const TraceScope traced("forward");
  refuse_capture("gathers sharded parameters");
  WholeForNow wholes;
  for (const Tensor& parameter : shards_) wholes.add(parameter);
  Tensor output = forward();
  wholes.require_unchanged();
  if (wholes.find(array_of(kFullySharded, output))) output = output.clone();
  wholes.release_from_graph(inputs, output);
  return output;
}

void FullyShardedBase::refuse_one_input() {
  fail("[{}] this module's forward does not take one tensor", kFullySharded);
}

}  // namespace lockstep::detail
