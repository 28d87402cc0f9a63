// The parts of `CudaBackend` that need no kernel of their own: host copies and matrix products.

#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/cuda/padded_product.hpp>

namespace lockstep::detail::cuda {
namespace {

bool is_aligned_for_blas(const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data()) % kBlasAlignment == 0;
}

/// Returns `array`, or else a copy with the same strides that starts at an aligned address.
Array aligned_for_blas(Backend& backend, const Array& array) {
  if (is_aligned_for_blas(array)) return array;
  const Layout& layout = array.layout();
  const Array span = array.with_shape({layout.end() - layout.offset});
  const Array copy = Array::empty_like(span);
  backend.copy(span, copy);
  return copy.with_layout({layout.shape, layout.strides});
}

}  // namespace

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
  if (pays_to_pad(a, b)) return multiply_padded(*this, a, b, bias, then_relu, out);
  // cuBLAS chooses its kernel by the addresses too, which would change the result's last bits.
  if (!is_aligned_for_blas(a) || !is_aligned_for_blas(b) || !is_aligned_for_blas(bias) ||
      !is_aligned_for_blas(out)) {
    const Array result = is_aligned_for_blas(out) ? out : Array::empty_like(out);
    matmul(aligned_for_blas(*this, a), aligned_for_blas(*this, b), aligned_for_blas(*this, bias),
           then_relu, result);
    if (!result.is_same_view(out)) copy(result, out);
    return;
  }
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
