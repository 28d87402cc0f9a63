#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>
#include <lockstep/distributed/model_parallel/stage_transfer.hpp>

namespace lockstep::detail {
namespace {

/// Describes an activation. It is sent first, so that the receiver can allocate the tensor.
struct Header {
  Shape shape;
  DType dtype = DType::Float32;
  bool on_cpu = true;
  bool requires_grad = false;
  /// The dropout calls of this forward so far. The next stage goes on counting from there, so that
  /// it draws the masks that a model on one rank would.
  std::uint64_t dropout_calls = 0;
  /// If the activation is split over the tensor group, these say how.
  bool is_split = false;
  std::size_t split_dim = 0;
  IndexRange own = {};
};
static_assert(std::is_trivially_copyable_v<Header>);

Tensor blank_header() { return zeros({sizeof(Header)}, {.dtype = DType::UInt8}); }

Tensor header_of(const Tensor& output) {
  require_unmixed("Pipeline", output);
  Header header{output.shape(), output.dtype(), output.device().is_cpu(), output.requires_grad(),
                default_generator().dropout_calls()};
  if (const auto dim = split_dim_of(output)) {
    header.is_split = true;
    header.split_dim = *dim;
    header.own = placement_of(output)->own;
  }
  return wrap(kernels::from_host(&header, {sizeof(header)}, DType::UInt8));
}

/// Allocates the tensor that a header describes, calls `fill` to receive it, and returns it.
template <class Fill>
Tensor receive_described(const Tensor& bytes, const dist::DeviceMesh& mesh, const Fill& fill) {
  Header header;
  kernels::to_host(array_of("Pipeline", bytes), &header);
  default_generator().dropout_calls() = header.dropout_calls;
  const Tensor tensor = wrap(Array::empty(header.shape, header.dtype,
                                          header.on_cpu ? Device::cpu() : mesh.world().device()));
  fill(tensor);
  const Placement split = split_over(mesh.tensor(), header.split_dim, header.own);
  return with_placement(tensor, header.is_split ? &split : nullptr)
      .requires_grad_(header.requires_grad);
}

}  // namespace

void send_activation(const Tensor& output, const dist::ProcessGroup& stages) {
  stages.send(header_of(output), stages.rank() + 1);
  stages.send(output, stages.rank() + 1);
}

Tensor receive_activation(const dist::DeviceMesh& mesh) {
  const dist::ProcessGroup& stages = mesh.pipeline();
  const Tensor header = blank_header();
  stages.recv(header, stages.rank() - 1);
  return receive_described(header, mesh,
                           [&](const Tensor& tensor) { stages.recv(tensor, stages.rank() - 1); });
}

void send_input_gradient(const Tensor& input, const dist::ProcessGroup& stages) {
  stages.send(full({}, input.grad().defined()), stages.rank() - 1);
  if (input.grad().defined()) stages.send(input.grad(), stages.rank() - 1);
}

Tensor receive_output_gradient(const Tensor& output, const dist::ProcessGroup& stages) {
  const Tensor exists = full({}, false);
  stages.recv(exists, stages.rank() + 1);
  if (exists.item() == 0) return {};
  Tensor gradient = wrap(Array::empty_like(array_of("Pipeline", output)));
  stages.recv(gradient, stages.rank() + 1);
  return gradient;
}

Tensor share_last_activation(const Tensor& output, const dist::DeviceMesh& mesh) {
  const dist::ProcessGroup& stages = mesh.pipeline();
  const int last = stages.size() - 1;
  const Tensor header = stages.rank() == last ? header_of(output.detach()) : blank_header();
  stages.broadcast(header, last);
  if (stages.rank() != last)
    return receive_described(header, mesh,
                             [&](const Tensor& tensor) { stages.broadcast(tensor, last); });
  stages.broadcast(output, last);
  return output;
}

}  // namespace lockstep::detail
