// The functions of device.hpp. Those that need a device pass the call on to its backend.

#include <charconv>
#include <ostream>

#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/device.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/slab_allocator.hpp>

namespace lockstep {

using namespace detail;

namespace {

std::atomic<bool> tf32_allowed = false;

}  // namespace

Device::Device(std::string_view name) {
  if (name == "cpu") return;
  type_ = DeviceType::CUDA;
  if (name == "cuda") return;
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, index_);
    if (error == std::errc{} && stop == end && index_ >= 0) return;
  }
  fail("[Device] {} is not a device; write cpu, cuda or cuda:N", quote(name));
}

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : message("cuda:{}", device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

void synchronize(Device device) { backend(device).compute_stream().synchronize(); }

CUstream_st* current_cuda_stream(Device device) {
  if (device.is_cpu()) fail("[current_cuda_stream] the device is the CPU, which has no stream");
  refuse_capture("queues work of its own on current_cuda_stream");
  return cuda_stream(device.index());
}

void set_allow_tf32(bool allowed) {
  // Run any deferred matrix products first, since they must use the old setting.
  if (allowed != tf32_allowed) refuse_capture("turns TF32 on or off");
  tf32_allowed = allowed;
}
bool allow_tf32() { return tf32_allowed; }

MemoryStats memory_stats(Device device) { return backend(device).allocator().stats(); }
void reset_peak_memory_stats(Device device) { backend(device).allocator().reset_peak(); }
void empty_cache(Device device) {
  backend(device).allocator().release_cached();
  if (device.is_cpu()) release_empty_slabs();
}
std::optional<std::int64_t> free_memory(Device device) {
  return backend(device).allocator().system_free_bytes();
}

}  // namespace lockstep
