#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

enum class DeviceType : std::uint8_t { CPU, CUDA };

/// Where a tensor's memory lives and its kernels run.
class Device {
 public:
  constexpr Device() = default;
  /// Reads "cpu", "cuda" or "cuda:N".
  explicit Device(std::string_view name);

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceType::CUDA, index}; }

  constexpr DeviceType type() const { return type_; }
  constexpr int index() const { return index_; }
  constexpr bool is_cpu() const { return type_ == DeviceType::CPU; }
  constexpr bool operator==(const Device&) const = default;

 private:
  constexpr Device(DeviceType type, int index) : type_(type), index_(index) {}

  DeviceType type_ = DeviceType::CPU;
  int index_ = 0;
};

std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

/// The number of GPUs that this process can use.
int cuda_device_count();

/// Waits until the device has finished the work queued on it. Needed only for timing.
void synchronize(Device device = {});

/// Lets GPUs round the inputs of float32 products to 10 bits of precision, which is several times
/// faster from Ampere on. For the whole process; off by default.
void set_allow_tf32(bool allowed);
bool allow_tf32();

/// The counters of one device's caching allocator, for the whole process.
struct MemoryStats {
  std::int64_t allocated_bytes = 0;       ///< Held by live tensors.
  std::int64_t peak_allocated_bytes = 0;  ///< The most that live tensors have held.
  std::int64_t cached_bytes = 0;          ///< Freed, and kept for reuse.
  std::int64_t system_allocations = 0;    ///< Requests that the cache could not serve.
};

MemoryStats memory_stats(Device device = {});
void reset_peak_memory_stats(Device device = {});
/// Returns cached blocks to the system.
void empty_cache(Device device = {});
/// The bytes that a GPU has left, not counting cached ones. Empty for the CPU.
std::optional<std::int64_t> free_memory(Device device);

}  // namespace lockstep
