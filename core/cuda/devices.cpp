// Finds the GPUs, which creates no CUDA context, and makes each GPU's backend at its first use.

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {
namespace {

constexpr int kMaxGpus = 64;

struct GpuCount {
  int gpus = 0;
  std::string reason;  ///< Why a higher index is not available, for error messages.
};

GpuCount count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) {
    return {std::min(count, kMaxGpus), detail::message("CUDA sees {}", count)};
  }
  cudaGetLastError();
  if (status == cudaSuccess || status == cudaErrorNoDevice) return {0, "CUDA sees no GPU"};

  int driver = 0;
  cudaDriverGetVersion(&driver);
  const std::string reason =
      driver == 0 ? "there is no NVIDIA driver"
                  : detail::message("{} (the driver has CUDA {}.{}, and this build has {}.{})",
                                    cudaGetErrorString(status), driver / 1000, driver % 1000 / 10,
                                    CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  // Warn only if the machine seems to have a GPU, since having none is normal.
  if (std::error_code error; driver != 0 || std::filesystem::exists("/dev/nvidiactl", error)) {
    std::fputs(("lockstep: WARNING: the GPU cannot be used: " + reason + "\n").c_str(), stderr);
  }
  return {0, reason};
}

const GpuCount& gpu_count() {
  static const GpuCount result = count_gpus();
  return result;
}

/// The backend of each GPU that this process has used. The other entries are null.
std::array<std::atomic<detail::cuda::CudaBackend*>, kMaxGpus> backends{};

}  // namespace

int cuda_device_count() { return gpu_count().gpus; }

void detail::require_gpu(int index) {
  if (index < 0 || index >= gpu_count().gpus) {
    fail("[Device] cuda:{} is not available: {}", index, gpu_count().reason);
  }
}

std::string detail::gpu_uuid(int index) {
  require_gpu(index);
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, index));
  return {properties.uuid.bytes, sizeof(properties.uuid.bytes)};
}

detail::Backend& detail::cuda_backend(int index) {
  require_gpu(index);
  if (backends[index] == nullptr) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    if (backends[index] == nullptr) backends[index] = new cuda::CudaBackend(index);
  }
  return *backends[index];
}

CUstream_st* detail::cuda_stream(int index) {
  cuda_backend(index);
  return backends[index].load()->compute_stream().use();
}

std::optional<Device> detail::device_of_address(const void* address) {
  const auto used = std::ranges::find_if(backends, [](const auto& gpu) { return gpu != nullptr; });
  if (used == backends.end()) return std::nullopt;
  // A thread that has selected no GPU would otherwise get a context on GPU 0.
  used->load()->compute_stream().use();
  cudaPointerAttributes attributes{};
  cuda::check(cudaPointerGetAttributes(&attributes, address));
  if (attributes.type == cudaMemoryTypeDevice) return Device::cuda(attributes.device);
  if (attributes.type == cudaMemoryTypeUnregistered) return Device::cpu();
  return std::nullopt;
}

void detail::check_kernels() {
  for (cuda::CudaBackend* gpu : backends) {
    if (gpu != nullptr) gpu->errors().check();
  }
}

void detail::check_kernels_of_all_ranks(const char* op) {
  check_kernels();
  for (cuda::CudaBackend* gpu : backends) {
    if (gpu == nullptr) continue;
    gpu->compute_stream().wait(gpu->collective_stream().record());
    gpu->errors().check_other_ranks(op);
  }
}

}  // namespace lockstep
