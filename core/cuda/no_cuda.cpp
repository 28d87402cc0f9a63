// Replaces the CUDA backend in a build without CUDA, so that no caller needs an #ifdef.

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {
namespace {

[[noreturn]] void refuse(int index) {
  detail::fail("[Device] cuda:{} is not available: Lockstep was built without CUDA", index);
}

}  // namespace

int cuda_device_count() { return 0; }
void detail::require_gpu(int index) { refuse(index); }
std::string detail::gpu_uuid(int index) { refuse(index); }
detail::Backend& detail::cuda_backend(int index) { refuse(index); }
CUstream_st* detail::cuda_stream(int index) { refuse(index); }
std::optional<Device> detail::device_of_address(const void* /*address*/) { return std::nullopt; }
void detail::check_kernels() {}
void detail::check_kernels_of_all_ranks(const char* /*op*/) {}

}  // namespace lockstep
