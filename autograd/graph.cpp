#include <utility>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/in_place.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

/// Deletes a node. A node owns its inputs, so a plain `delete` would recurse as deep as the graph
/// and could overflow the stack. Instead, nodes that are released during another's deletion are put
/// in a list, and the outermost call deletes them in a loop.
void free_node(Node* node) {
  thread_local Node* waiting = nullptr;
  thread_local bool freeing = false;
  node->next_to_free = std::exchange(waiting, node);
  if (freeing) return;
  freeing = true;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_free);
  freeing = false;
}

}  // namespace

void Node::describe(const Array& tensor) {
  shape = tensor.shape();
  dtype = tensor.dtype();
  device = tensor.device();
}

std::shared_ptr<Node> make_node(const char* op, const Array& result) {
  std::shared_ptr<Node> node(new Node, free_node, SlabAllocator<Node>());
  node->op = op;
  node->describe(result);
  return node;
}

void refuse_undefined(const char* op) {
  fail("[{}] the tensor is undefined; grad() is, for one, until a backward pass reaches it", op);
}

Leaf& leaf_of(const char* op, const Tensor& tensor) {
  TensorImpl& impl = impl_of(op, tensor);
  if (!node_of(impl)) {
    impl.node = make_node("leaf", impl.data);
    impl.node->leaf = std::make_unique<Leaf>();
    impl.node->leaf->tensor = TensorAccess::impl(tensor);
    impl.base = nullptr;
    // A batch's rows stay what they are when a program asks for their gradient.
    if (impl.rows < BatchRows::All) forget_batch(tensor);
    impl.loss_terms = nullptr;
  }
  if (!impl.node->leaf) {
    fail("[{}] this tensor is the result of {}, not a leaf; detach() makes a leaf of it", op,
         impl.node->op);
  }
  return *impl.node->leaf;
}

void forget_batch(const Tensor& leaf) {
  TensorImpl& impl = *TensorAccess::impl(leaf);
  impl.rows = BatchRows::Unknown;
  impl.moved_rows_dim = -1;
  impl.is_masked = false;
  impl.dim_marks = {};
}

void move_leaf(const char* op, const Tensor& tensor, Device device, DType dtype) {
  TensorImpl& impl = impl_of(op, tensor);
  if (impl.data.device() == device && impl.data.dtype() == dtype) return;
  Leaf& leaf = leaf_of(op, tensor);
  impl.data = kernels::to(impl.data, dtype, device);
  impl.node->describe(impl.data);
  if (leaf.grad.defined()) leaf.grad = wrap(kernels::to(array_of(op, leaf.grad), dtype, device));
  leaf.destination = {};
}

const std::shared_ptr<Node>& node_of(TensorImpl& impl) {
  if (impl.base && impl.rewrites != impl.base->rewrites) follow_base(impl);
  return impl.node;
}

bool needs_grad(const Tensor* tensor) {
  return tensor != nullptr && is_grad_enabled() && tensor->defined() && tensor->requires_grad();
}

}  // namespace lockstep::detail
