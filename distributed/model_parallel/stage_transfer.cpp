#include <lockstep/autograd/batch_noise.hpp>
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
  /// If this is not 0, the generator's state follows the header, and has this many numbers.
  std::int64_t generator_size = 0;
};
static_assert(std::is_trivially_copyable_v<Header>);

Tensor blank_header() { return zeros({sizeof(Header)}, {.dtype = DType::UInt8}); }

/// Calls `send` for the header, for the generator's state if that has moved, and for the
/// activation.
template <class Send>
void send_described(const Tensor& output, const Send& send) {
  require_unmixed("Pipeline", output);
  const Tensor generator = take_generator_moved() ? get_rng_state() : Tensor();
  Header header{output.shape(), output.dtype(), output.device().is_cpu(), output.requires_grad(),
                default_generator().dropout_calls()};
  if (const auto dim = split_dim_of(output)) {
    header.is_split = true;
    header.split_dim = *dim;
    header.own = placement_of(output)->own;
  }
  if (generator.defined()) header.generator_size = generator.numel();
  send(wrap(kernels::from_host(&header, {sizeof(header)}, DType::UInt8)));
  if (generator.defined()) send(generator);
  send(output);
}

/// Allocates the tensor that a header describes, calls `fill` to receive it, and returns it.
template <class Fill>
Tensor receive_described(const Tensor& bytes, const dist::DeviceMesh& mesh, const Fill& fill) {
  Header header;
  kernels::to_host(array_of("Pipeline", bytes), &header);
  default_generator().dropout_calls() = header.dropout_calls;
  if (header.generator_size > 0) {
    const Tensor state = zeros({header.generator_size}, {.dtype = DType::Int64});
    fill(state);
    continue_from_stage(Generator::from_state(state.to_vector<std::int64_t>()));
  }
  const Tensor tensor = wrap(Array::empty(header.shape, header.dtype,
                                          header.on_cpu ? Device::cpu() : mesh.world().device()));
  fill(tensor);
  const Placement split = split_over(mesh.tensor(), header.split_dim, header.own);
  return with_placement(tensor, header.is_split ? &split : nullptr)
      .requires_grad_(header.requires_grad);
}

}  // namespace

void send_activation(const Tensor& output, const dist::ProcessGroup& stages) {
  send_described(output, [&](const Tensor& tensor) { stages.send(tensor, stages.rank() + 1); });
}

Tensor receive_activation(const dist::DeviceMesh& mesh) {
  const dist::ProcessGroup& stages = mesh.pipeline();
  const Tensor header = blank_header();
  stages.recv(header, stages.rank() - 1);
  return receive_described(header, mesh,
                           [&](const Tensor& tensor) { stages.recv(tensor, stages.rank() - 1); });
}

void send_input_gradient(const CountedGradient& sent, const dist::ProcessGroup& stages) {
  stages.send(tensor({sent.gradient.defined() ? 1.0 : 0.0, sent.count}), stages.rank() - 1);
  if (sent.gradient.defined()) stages.send(sent.gradient, stages.rank() - 1);
}

CountedGradient receive_output_gradient(const Tensor& output, const dist::ProcessGroup& stages) {
  const Tensor header = zeros({2}, {.dtype = DType::Float64});
  stages.recv(header, stages.rank() + 1);
  if (header[0].item() == 0) return {{}, header[1].item()};
  Tensor gradient = wrap(Array::empty_like(array_of("Pipeline", output)));
  stages.recv(gradient, stages.rank() + 1);
  return {gradient, header[1].item()};
}

Tensor share_last_activation(const Tensor& output, const dist::DeviceMesh& mesh) {
  const dist::ProcessGroup& stages = mesh.pipeline();
  const int last = stages.size() - 1;
  const auto broadcast = [&](const Tensor& tensor) { stages.broadcast(tensor, last); };
  if (stages.rank() == last) {
    send_described(output.detach(), broadcast);
    return output;
  }
  const Tensor header = blank_header();
  broadcast(header);
  Tensor shared = receive_described(header, mesh, broadcast);
  take_generator_moved();  // All stages now have the same state, so there is none to pass on.
  return shared;
}

}  // namespace lockstep::detail
