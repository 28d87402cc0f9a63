#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/recording.hpp>

namespace lockstep::detail::cuda {

CudaBackend::CudaBackend(int index) : gpu_(index) {
  constexpr int kBlocksPerMultiprocessor = 16;
  int multiprocessors = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, index));
  max_blocks_ = std::int64_t{multiprocessors} * kBlocksPerMultiprocessor;
  check(cudaMalloc(&bad_index_, sizeof(BadIndex)));
  forget_bad_index();
}

void CudaBackend::forget_bad_index() {
  check(cudaMemsetAsync(bad_index_, 0, sizeof(BadIndex), compute_.use()));
}

void CudaBackend::upload(const void* host, const Array& out) {
  obstruct_recording("copies values from the CPU, as tensor(), rand() and to(device) do");
  uploader_.upload(host, out, compute_);
}

Event CudaBackend::upload_ahead(const void* host, const Array& out) {
  obstruct_recording("takes a batch from a loader");
  copies_.wait(compute_.record());  // The block's last owner may still have work queued.
  uploader_.upload(host, out, copies_);
  return copies_.record();
}

void CudaBackend::download(const Array& in, void* host) {
  // A copy to ordinary memory may block inside CUDA, where no watchdog can end it, so the stream
  // must be empty first.
  compute_.synchronize();
  BadIndex bad;
  check(cudaMemcpyAsync(host, in.data(), in.bytes(), cudaMemcpyDeviceToHost, compute_.use()));
  check(cudaMemcpyAsync(&bad, bad_index_, sizeof(bad), cudaMemcpyDeviceToHost, compute_.use()));
  compute_.synchronize();
  if (bad.kind == BadIndex::kNone) return;
  forget_bad_index();
  bad.raise();
}

void CudaBackend::matmul(const Array& a, const Array& b, const Array& bias, const Array& out) {
  if (bias.defined()) copy(bias.expand(out.shape()), out);
  blas_.multiply(a, b, out, bias.defined(), compute_stream());
}

}  // namespace lockstep::detail::cuda
