#include <cstring>

#include <lockstep/core/cuda/memory.hpp>

namespace lockstep::detail::cuda {

void* DeviceAllocator::system_allocate(std::int64_t bytes) {
  gpu_.select();
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status);
  return block;
}

void DeviceAllocator::system_release(void* block) {
  gpu_.select();
  check(cudaFree(block));
}

std::optional<std::int64_t> DeviceAllocator::system_free_bytes() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  gpu_.select();
  check(cudaMemGetInfo(&free_bytes, &total_bytes));
  return free_bytes;
}

// Pinning can wait for running kernels, so it is done before there are any.
Uploader::Uploader(const Gpu& gpu, CudaStream& stream) : gpu_(gpu), stream_(stream) {
  gpu.select();
  for (Buffer& buffer : ring_)
    check(cudaHostAlloc(&buffer.pinned, kBufferBytes, cudaHostAllocDefault));
}

void Uploader::upload(std::span<const std::byte> host, std::byte* device) {
  const std::scoped_lock lock(mutex_);
  for (std::size_t start = 0; start < host.size(); start += kBufferBytes) {
    const std::size_t bytes = std::min(kBufferBytes, host.size() - start);
    Buffer& buffer = ring_[uses_++ % ring_.size()];
    gpu_.wait_for(buffer.read);
    std::memcpy(buffer.pinned, host.data() + start, bytes);
    check(cudaMemcpyAsync(device + start, buffer.pinned, bytes, cudaMemcpyHostToDevice,
                          stream_.use()));
    buffer.read = stream_.record();
  }
}

}  // namespace lockstep::detail::cuda
