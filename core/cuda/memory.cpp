#include <bit>
#include <cstring>

#include <lockstep/core/cuda/memory.hpp>

namespace lockstep::detail::cuda {

void* DeviceAllocator::system_allocate(std::int64_t bytes) {
  gpu_.select();
  void* block = nullptr;
  // CUDA normally forbids cudaMalloc during a capture, because a replay does not repeat it. That is
  // harmless here, since the graph keeps the block. So relax the rule for this one call.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode));
  const cudaError_t status = cudaMalloc(&block, bytes);
  check(cudaThreadExchangeStreamCaptureMode(&mode));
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

// Allocating pinned memory can wait for running kernels, so do it now, before there are any.
Uploader::Uploader(const Gpu& gpu) : gpu_(gpu) {
  gpu.select();
  for (Buffer& buffer : ring_)
    check(cudaHostAlloc(&buffer.pinned, kBufferBytes, cudaHostAllocDefault));
}

void Uploader::upload(const void* host, const Array& out, CudaStream& stream) {
  const auto total = static_cast<std::size_t>(out.bytes());
  const std::scoped_lock lock(mutex_);
  for (std::size_t start = 0; start < total; start += kBufferBytes) {
    const std::size_t bytes = std::min(kBufferBytes, total - start);
    Buffer& buffer = ring_[uses_++ % ring_.size()];
    gpu_.wait_for(buffer.read);
    std::memcpy(buffer.pinned, static_cast<const std::byte*>(host) + start, bytes);
    check(cudaMemcpyAsync(out.data() + start, buffer.pinned, bytes, cudaMemcpyHostToDevice,
                          stream.use()));
    buffer.read = stream.record();
  }
}

PinnedBuffer BatchUploader::buffer(std::int64_t bytes) {
  // Powers of two keep the number of buffers small when batches vary in size.
  std::size_t size = std::bit_ceil(static_cast<std::size_t>(bytes));
  std::byte* memory = nullptr;
  {
    const std::scoped_lock lock(free_mutex_);
    if (const auto fitting = free_.lower_bound(size); fitting != free_.end()) {
      std::tie(size, memory) = *fitting;
      free_.erase(fitting);
    }
  }
  if (memory == nullptr) {
    gpu_.select();
    check(cudaHostAlloc(&memory, size, cudaHostAllocDefault));
  }
  return {memory, [this, size](std::byte* dropped) {
            const std::scoped_lock lock(free_mutex_);
            free_.emplace(size, dropped);
          }};
}

void BatchUploader::retire(std::size_t limit) {
  for (; !in_flight_.empty(); in_flight_.pop_front()) {
    const Event& copied = in_flight_.front().first;
    if (in_flight_.size() <= limit && !gpu_.is_complete(copied)) return;
    gpu_.wait_for(copied);
  }
}

Event BatchUploader::upload(PinnedBuffer from, std::span<const Array> out, CudaStream& stream) {
  const std::scoped_lock lock(in_flight_mutex_);
  retire(kMaxInFlight - 1);
  const std::byte* next = from.get();
  for (const Array& array : out) {
    check(cudaMemcpyAsync(array.data(), next, array.bytes(), cudaMemcpyHostToDevice, stream.use()));
    next += array.bytes();
  }
  return in_flight_.emplace_back(stream.record(), std::move(from)).first;
}

}  // namespace lockstep::detail::cuda
