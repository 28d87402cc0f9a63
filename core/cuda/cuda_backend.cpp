// The parts of `CudaBackend` that need no kernel of their own: host copies and matrix products.

#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/cuda/staged_product.hpp>

namespace lockstep::detail::cuda {

CudaBackend::CudaBackend(int index) : gpu_(index) {
  constexpr int kBlocksPerMultiprocessor = 16;
  int multiprocessors = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, index));
  max_blocks_ = std::int64_t{multiprocessors} * kBlocksPerMultiprocessor;
}

void CudaBackend::upload(const void* host, const Array& out) {
  refuse_capture("copies values from the CPU, as tensor(), rand() and to(device) do");
  uploader_.upload(host, out, compute_);
}

PinnedBuffer CudaBackend::pinned_buffer(std::int64_t bytes) {
  return batch_uploader_.buffer(bytes);
}

Event CudaBackend::upload_async(PinnedBuffer from, std::span<const Array> out) {
  refuse_capture("takes a batch from a loader");
  // The blocks of `out` may have been freed by tensors whose kernels are still queued.
  copies_.wait(compute_.record());
  return batch_uploader_.upload(std::move(from), out, copies_);
}

void CudaBackend::download(const Array& in, void* host) {
  refuse_capture("reads a tensor's values, as item() and printing do");
  errors_.check();
  // That check waited for the stream, so this copy cannot block for long inside CUDA.
  check(cudaMemcpyAsync(host, in.data(), in.bytes(), cudaMemcpyDeviceToHost, compute_.use()));
  compute_.synchronize();
}

void CudaBackend::matmul(const Array& a, const Array& b, const Array& bias, bool then_relu,
                         const Array& out) {
  if (const bool pads = pays_to_pad(a, b); pads || needs_staging(a, b, bias, out))
    return multiply_staged(*this, a, b, bias, then_relu, out, pads);
  if (bias.defined() && blas_.try_multiply_with_bias(a, b, bias, then_relu, out, compute_stream()))
    return;
  // Without cuBLASLt, the bias needs a kernel of its own. If ReLU follows, one kernel applies both.
  const bool starts_from_bias = bias.defined() && !then_relu;
  if (starts_from_bias) copy(bias.expand(out.shape()), out);
  blas_.multiply(a, b, out, starts_from_bias, compute_stream());
  if (!then_relu) return;
  if (bias.defined()) {
    const Operand inputs[] = {out, bias.expand(out.shape())};
    map({functors::AddRelu{}}, out.dtype(), inputs, out);
  } else {
    const Operand inputs[] = {out};
    map({functors::Relu{}}, out.dtype(), inputs, out);
  }
}

}  // namespace lockstep::detail::cuda
