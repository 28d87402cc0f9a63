#pragma once

/// \file
/// Devices, and the functions that wait for them and report on their memory.

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

/// \cond
// NOLINTNEXTLINE(readability-identifier-naming): CUDA's `cudaStream_t` points to this type.
struct CUstream_st;
/// \endcond

namespace lockstep {

/// The kinds of device.
enum class DeviceType : std::uint8_t {
  CPU,   ///< The host's processor and memory.
  CUDA,  ///< An NVIDIA GPU.
};

/// Where a tensor's memory lives and its kernels run: the CPU, or one GPU.
///
/// A `Device` is only a name. Whether its GPU exists is checked when the device is first used.
class Device {
 public:
  /// Makes the CPU device.
  constexpr Device() = default;
  /// Parses "cpu", "cuda" or "cuda:N", where "cuda" means GPU 0. Throws `Error` for any other text.
  explicit Device(std::string_view name);

  /// Returns the CPU device.
  static constexpr Device cpu() { return {}; }
  /// Returns the GPU with that index, as CUDA numbers them.
  static constexpr Device cuda(int index = 0) { return {DeviceType::CUDA, index}; }

  /// Returns the kind of device.
  constexpr DeviceType type() const { return type_; }
  /// Returns the GPU's index, or 0 for the CPU.
  constexpr int index() const { return index_; }
  /// Returns whether this is the CPU.
  constexpr bool is_cpu() const { return type_ == DeviceType::CPU; }
  /// Returns whether both name the same device.
  constexpr bool operator==(const Device&) const = default;

 private:
  constexpr Device(DeviceType type, int index) : type_(type), index_(index) {}

  DeviceType type_ = DeviceType::CPU;
  int index_ = 0;
};

/// Returns "cpu" or "cuda:N".
std::string to_string(Device device);
/// Writes `to_string(device)` to `out`.
std::ostream& operator<<(std::ostream& out, Device device);

/// Returns the number of GPUs that this process can use. It is 0 without a working driver, and in a
/// build without CUDA.
int cuda_device_count();

/// Waits until the device has finished the kernels queued on it. Only timing needs this, since
/// reading a tensor waits by itself. Throws `Error` if the GPU is not available or has failed.
void synchronize(Device device = {});

/// Returns the `cudaStream_t` on which Lockstep queues that GPU's kernels, and makes the GPU the
/// calling thread's current one. A kernel that you queue there runs in order with Lockstep's ops.
/// Throws `Error` if `device` is the CPU or is not available.
CUstream_st* current_cuda_stream(Device device);

/// Sets whether GPUs may use TF32 for float32 matrix products. TF32 rounds the inputs to 10 bits of
/// fraction, and is several times faster on Ampere and later GPUs. The setting applies to the whole
/// process, and is off by default.
void set_allow_tf32(bool allowed);
/// Returns the setting of `set_allow_tf32`.
bool allow_tf32();

/// The counters of one device's caching allocator, for the whole process. The byte counts are of
/// whole blocks, which may be a little larger than their tensors.
struct MemoryStats {
  std::int64_t allocated_bytes = 0;       ///< The memory that tensors hold now.
  std::int64_t peak_allocated_bytes = 0;  ///< The highest value of `allocated_bytes`.
  std::int64_t cached_bytes = 0;          ///< The memory that was freed and is kept for reuse.
  std::int64_t system_allocations = 0;    ///< The number of requests that missed the cache.
};

/// Returns the counters of the device's allocator. Throws `Error` if the device is not available.
MemoryStats memory_stats(Device device = {});
/// Sets the device's `peak_allocated_bytes` to its current `allocated_bytes`. Throws `Error` if the
/// device is not available.
void reset_peak_memory_stats(Device device = {});
/// Gives the device's cached blocks back to the system. On a GPU, it first waits for all queued
/// work. Throws `Error` if the device is not available.
void empty_cache(Device device = {});
/// Returns the bytes that are free on a GPU, or nothing for the CPU. Cached blocks count as used.
/// Throws `Error` if the device is not available.
std::optional<std::int64_t> free_memory(Device device);

}  // namespace lockstep
