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

Header read_header(const Tensor& bytes) {
  Header header;
  kernels::to_host(array_of("Pipeline", bytes), &header);
  return header;
}

/// Allocates the tensors that follow the header `bytes`, and calls `fill` to receive each.
template <class Fill>
IncomingActivation receive_described(const Tensor& bytes, Device own, const Fill& fill) {
  const Header header = read_header(bytes);
  IncomingActivation incoming{
      bytes,
      {},
      wrap(Array::empty(header.shape, header.dtype, header.on_cpu ? Device::cpu() : own))};
  if (header.generator_size > 0) {
    incoming.generator = zeros({header.generator_size}, {.dtype = DType::Int64});
    fill(incoming.generator);
  }
  fill(incoming.values);
  return incoming;
}

}  // namespace

void wait_for_all(const Handover& handover) {
  for (const dist::Work& work : handover) work.wait();
}

Handover send_activation(const Tensor& output, const dist::ProcessGroup& stages) {
  Handover sends;
  send_described(output, [&](const Tensor& tensor) {
    sends.push_back(stages.send_async(tensor, stages.rank() + 1));
  });
  return sends;
}

IncomingActivation receive_activation(const dist::ProcessGroup& stages) {
  const Tensor header = blank_header();
  stages.recv(header, stages.rank() - 1);
  Handover receives;
  IncomingActivation incoming =
      receive_described(header, stages.device(), [&](const Tensor& tensor) {
        receives.push_back(stages.recv_async(tensor, stages.rank() - 1));
      });
  incoming.handover = std::move(receives);
  return incoming;
}

Tensor IncomingActivation::take(const dist::DeviceMesh& mesh) const {
  wait_for_all(handover);
  const Header sent = read_header(header);
  default_generator().dropout_calls() = sent.dropout_calls;
  if (generator.defined())
    continue_from_stage(Generator::from_state(generator.to_vector<std::int64_t>()));
  const Placement split = split_over(mesh.tensor(), sent.split_dim, sent.own);
  return with_placement(values, sent.is_split ? &split : nullptr)
      .requires_grad_(sent.requires_grad);
}

/// The receive may have started before anyone knew whether there would be a gradient. So zeros are
/// sent if there is none.
Handover send_input_gradient(const Tensor& input, double count, const dist::ProcessGroup& stages) {
  const Tensor gradient = input.grad();
  const int previous = stages.rank() - 1;
  return {stages.send_async(tensor({gradient.defined() ? 1.0 : 0.0, count}), previous),
          stages.send_async(gradient.defined() ? gradient : zeros_like(input), previous)};
}

IncomingGradient receive_output_gradient(const Tensor& output, const dist::ProcessGroup& stages) {
  const Tensor header = zeros({2}, {.dtype = DType::Float64});
  const Tensor values = wrap(Array::empty_like(array_of("Pipeline", output)));
  const int next = stages.rank() + 1;
  return {header, values, {stages.recv_async(header, next), stages.recv_async(values, next)}};
}

CountedGradient IncomingGradient::take() const {
  wait_for_all(handover);
  return {header[0].item() != 0 ? values : Tensor(), header[1].item()};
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
  Tensor shared = receive_described(header, stages.device(), broadcast).take(mesh);
  take_generator_moved();  // All stages now have the same state, so there is none to pass on.
  return shared;
}

}  // namespace lockstep::detail
