#pragma once

// The layer under `Tensor`: memory on a device (`Storage`), and a strided view of it (`Array`).
// Nothing here knows about gradients.

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include <lockstep/core/device.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/geometry.hpp>
#include <lockstep/core/non_copyable.hpp>

namespace lockstep::detail {

/// What code outside the library can do to a storage, through a pointer that it may have kept.
enum class Exposure : std::uint8_t { None, Reads, Writes };

/// A block of device memory, shared by all the arrays that view it.
class Storage : NonCopyable {
 public:
  /// Allocates `bytes` on `device`. Throws if the device is out of memory.
  Storage(std::int64_t bytes, Device device);
  /// Selects the constructor that allocates nothing.
  struct Unallocated {};
  /// Makes a storage with no memory yet, for graph capture. The kernels that use it are deferred,
  /// and a graph may run in their place.
  Storage(std::int64_t bytes, Device device, Unallocated /*tag*/)
      : bytes_(bytes), device_(device) {}
  /// Uses `bytes` of memory that the allocator does not own, and keeps `memory` alive.
  Storage(std::shared_ptr<std::byte> memory, std::int64_t bytes, Device device = {})
      : data_(memory.get()), bytes_(bytes), device_(device), external_(std::move(memory)) {}
  ~Storage();

  /// The first byte's address on the device. Null if the storage is empty or has no memory yet.
  std::byte* data() const { return data_; }
  std::int64_t bytes() const { return bytes_; }
  Device device() const { return device_; }

  /// Whether the memory belongs to someone else, and not to the allocator.
  bool is_external() const { return external_ != nullptr; }
  bool is_read_only() const { return is_read_only_; }
  void mark_read_only() { is_read_only_ = true; }

  // autograd/exposed_memory.hpp explains the next four.
  Exposure exposure() const { return exposure_.load(std::memory_order_relaxed); }
  void expose(Exposure exposure) { exposure_ = std::max(exposure, this->exposure()); }
  /// The number of values in this storage that ops have saved for backward.
  std::atomic<int> saved_values = 0;
  /// A copy of the storage from before it was exposed to writes, for those values.
  std::shared_ptr<Storage> snapshot;

  /// Whether it was allocated for channels-last images; see kernels/channels_last.hpp.
  bool holds_channels_last() const { return holds_channels_last_; }
  void mark_channels_last() { holds_channels_last_ = true; }

  /// Whether a deferred kernel has yet to write to it.
  bool is_pending() const { return is_pending_.load(std::memory_order_relaxed); }
  void set_pending(bool pending) { is_pending_.store(pending, std::memory_order_relaxed); }
  /// Whether an asynchronous collective is writing to some of it; see background_write.hpp.
  bool has_background_writes() const { return background_writes_ > 0; }
  void count_background_writes(int change) { background_writes_ += change; }
  /// Allocates the memory, unless that has been done.
  void allocate();
  /// Swaps memory with `other`, which must have the same size and device.
  void swap_memory(Storage& other) { std::swap(data_, other.data_); }

  /// The number of in-place writes so far. Autograd compares it to find out whether a value that it
  /// saved for backward has been overwritten.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// The name of the op that last wrote in place, for error messages.
  const char* last_writer() const { return last_writer_.load(std::memory_order_relaxed); }
  /// Counts an in-place write. `op` must outlive the storage, as a string literal does.
  void bump_version(const char* op);

 private:
  std::byte* data_ = nullptr;
  std::int64_t bytes_;
  Device device_;
  std::shared_ptr<std::byte> external_;
  bool holds_channels_last_ = false;
  bool is_read_only_ = false;
  std::atomic<Exposure> exposure_ = Exposure::None;
  std::atomic<bool> is_pending_ = false;
  std::atomic<int> background_writes_ = 0;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<const char*> last_writer_ = "";
};

/// Where a view's elements lie in its storage. Element (i, j, ...) is at offset + i * strides[0] +
/// j * strides[1] + ..., counted in elements.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  bool operator==(const Layout&) const = default;
  /// One past the last element's position.
  std::int64_t end() const;
  /// Whether several indices name the same element, as after `expand`. Such a view must not be
  /// written to.
  bool repeats_elements() const;
};

/// A strided view of a `Storage`, with a dtype. Copying an array copies the view, not the elements.
class Array {
 public:
  /// Makes an undefined array, which has no storage.
  Array() = default;
  /// Makes a view of `storage`.
  Array(std::shared_ptr<Storage> storage, const Layout& layout, DType dtype)
      : storage_(std::move(storage)), layout_(layout), dtype_(dtype) {}
  /// Makes a contiguous array and leaves its elements uninitialised. Throws if the shape is invalid
  /// or the device is out of memory.
  static Array empty(const Shape& shape, DType dtype, Device device = {});
  /// Calls `empty` with the shape, dtype and device of `like`.
  static Array empty_like(const Array& like) {
    return empty(like.shape(), like.dtype(), like.device());
  }

  /// Whether the array has a storage.
  bool defined() const { return storage_ != nullptr; }
  const Layout& layout() const { return layout_; }
  const Shape& shape() const { return layout_.shape; }
  const Strides& strides() const { return layout_.strides; }
  /// The number of dimensions.
  std::size_t dim() const { return shape().size(); }
  std::int64_t size(std::size_t dim) const { return shape()[dim]; }
  /// The number of elements.
  std::int64_t numel() const { return product(shape()); }
  /// The size of the view's elements in bytes. Its storage may be larger or smaller.
  std::int64_t bytes() const { return numel() * element_size(dtype_); }
  DType dtype() const { return dtype_; }
  Device device() const { return storage_->device(); }
  Storage& storage() const { return *storage_; }
  const std::shared_ptr<Storage>& shared_storage() const { return storage_; }

  /// Whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const;
  /// Whether both arrays have the same storage and layout.
  bool is_same_view(const Array& other) const {
    return storage_ == other.storage_ && layout_ == other.layout_;
  }
  /// Whether the two arrays' address ranges intersect. Interleaved views count as overlapping.
  bool may_overlap(const Array& other) const;
  /// Whether this array covers its whole storage and is the only owner. If so, the caller may
  /// overwrite it or keep it without making a copy.
  bool owns_storage_alone() const {
    return storage_.use_count() == 1 && !storage_->is_external() && is_contiguous() &&
           bytes() == storage_->bytes();
  }

  /// Waits for the asynchronous collectives that this thread has started to write these elements.
  void wait_for_background_writes() const {
    if (defined() && storage_->has_background_writes()) wait_for_overlapping_writes();
  }
  /// The first element's address on the device, for kernels and backends only. Null if the array is
  /// undefined or has no memory. If a deferred kernel or an asynchronous collective has yet to
  /// write the array, this lets it finish first. So a kernel must call it before it starts its
  /// threads.
  template <class T = std::byte>
  T* data() const {
    if (!defined()) return nullptr;
    wait_for_background_writes();
    if (storage_->is_pending()) run_deferred_kernels();
    if (storage_->exposure() != Exposure::None) keep_out_of_graphs();
    if (storage_->data() == nullptr) return nullptr;
    return reinterpret_cast<T*>(storage_->data() + layout_.offset * element_size(dtype_));
  }
  /// Tells a step that is being captured that code outside the library uses this array. That code
  /// launches its kernels at once, so the library's must not be deferred past them.
  void keep_out_of_graphs() const;
  /// The memory of a contiguous CPU array.
  std::span<std::byte> host_bytes() const { return {data(), static_cast<std::size_t>(bytes())}; }

  // The functions below return views, which share this array's storage. They do not check their
  // arguments; the differentiable ops check the user's.

  /// Views the same storage through another layout.
  Array with_layout(const Layout& layout) const { return {storage_, layout, dtype_}; }
  /// Broadcasts to `shape`, by giving each new or stretched dimension a stride of 0.
  Array expand(const Shape& shape) const;
  /// Reorders the dimensions: dimension d of the result is dimension `order[d]` of this array.
  Array permute(const Dims& order) const;
  /// Swaps dimensions `a` and `b`.
  Array transpose(std::size_t a = 0, std::size_t b = 1) const;
  /// Takes `length` indices along `dim`, beginning at `start` and `step` apart.
  Array slice(std::size_t dim, std::int64_t start, std::int64_t length,
              std::int64_t step = 1) const;
  /// Takes one index along `dim`, and removes that dimension.
  Array select(std::size_t dim, std::int64_t index) const;
  /// Gives a contiguous array another shape with the same number of elements.
  Array with_shape(const Shape& wanted) const { return {storage_, wanted, dtype_, layout_.offset}; }
  /// Gives any array another shape. Returns nothing if its strides would make that need a copy.
  std::optional<Array> view(const Shape& wanted) const;
  /// Views the memory from the first element to the last as a one-dimensional array of uint8.
  Array as_bytes() const;

 private:
  Array(std::shared_ptr<Storage> storage, const Shape& shape, DType dtype, std::int64_t offset)
      : storage_(std::move(storage)),
        layout_{shape, contiguous_strides(shape), offset},
        dtype_(dtype) {}

  void run_deferred_kernels() const;
  void wait_for_overlapping_writes() const;

  std::shared_ptr<Storage> storage_;
  Layout layout_;
  DType dtype_ = DType::Float32;
};

}  // namespace lockstep::detail
