#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include <lockstep/core/device.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/geometry.hpp>

namespace lockstep::detail {

/// A block of device memory, shared by all the arrays that view it.
class Storage {
 public:
  Storage(std::int64_t bytes, Device device);
  /// Has no memory yet. The kernels that use it are deferred, and may never run as they are.
  struct Unallocated {};
  Storage(std::int64_t bytes, Device device, Unallocated /*tag*/)
      : bytes_(bytes), device_(device) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  std::byte* data() const { return data_; }
  std::int64_t bytes() const { return bytes_; }
  Device device() const { return device_; }

  /// Whether a deferred kernel has yet to write to it.
  bool is_pending() const { return is_pending_.load(std::memory_order_relaxed); }
  void set_pending(bool pending) { is_pending_.store(pending, std::memory_order_relaxed); }
  /// Gives it memory, unless it has some.
  void allocate();
  /// `other` has the same size and device.
  void swap_memory(Storage& other) { std::swap(data_, other.data_); }

  /// Counts in-place changes, so that autograd can tell when a value it saved is gone.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  const char* last_writer() const { return last_writer_.load(std::memory_order_relaxed); }
  void note_write(const char* op);

 private:
  std::byte* data_ = nullptr;
  std::int64_t bytes_;
  Device device_;
  std::atomic<bool> is_pending_ = false;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<const char*> last_writer_ = "";
};

/// Where a view's elements lie: element (i, j, ...) is at offset + i*strides[0] + j*strides[1] ...
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  bool operator==(const Layout&) const = default;
  /// One past the last element's position.
  std::int64_t end() const;
  /// True after `expand`: several indices name one element, so it cannot be written to.
  bool repeats_elements() const;
};

/// Strided memory on a device. Copying an array copies the view, not the elements.
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<Storage> storage, const Layout& layout, DType dtype)
      : storage_(std::move(storage)), layout_(layout), dtype_(dtype) {}
  /// Contiguous and uninitialised.
  static Array empty(const Shape& shape, DType dtype, Device device = {});
  static Array empty_like(const Array& like) {
    return empty(like.shape(), like.dtype(), like.device());
  }

  bool defined() const { return storage_ != nullptr; }
  const Layout& layout() const { return layout_; }
  const Shape& shape() const { return layout_.shape; }
  const Strides& strides() const { return layout_.strides; }
  std::size_t dim() const { return shape().size(); }
  std::int64_t size(std::size_t dim) const { return shape()[dim]; }
  std::int64_t numel() const { return product(shape()); }
  std::int64_t bytes() const { return numel() * element_size(dtype_); }
  DType dtype() const { return dtype_; }
  Device device() const { return storage_->device(); }
  Storage& storage() const { return *storage_; }
  const std::shared_ptr<Storage>& shared_storage() const { return storage_; }

  bool is_contiguous() const;
  bool is_same_view(const Array& other) const {
    return storage_ == other.storage_ && layout_ == other.layout_;
  }
  bool may_overlap(const Array& other) const;
  /// True when nothing else can see this array's memory, so it may be changed or kept.
  bool owns_storage_alone() const {
    return storage_.use_count() == 1 && is_contiguous() && bytes() == storage_->bytes();
  }

  /// The first element's address on the device. For kernels and back ends only. Null if the array
  /// is undefined.
  template <class T = std::byte>
  T* data() const {
    if (!defined()) return nullptr;
    if (storage_->is_pending()) run_deferred_kernels();
    if (storage_->data() == nullptr) return nullptr;
    return reinterpret_cast<T*>(storage_->data() + layout_.offset * element_size(dtype_));
  }
  /// The memory of a contiguous CPU array.
  std::span<std::byte> host_bytes() const { return {data(), static_cast<std::size_t>(bytes())}; }

  // Views. Their arguments must be in range; the differentiable ops check the user's.
  Array with_layout(const Layout& layout) const;
  Array expand(const Shape& shape) const;
  Array permute(const Dims& order) const;
  Array transpose(std::size_t a = 0, std::size_t b = 1) const;
  Array slice(std::size_t dim, std::int64_t start, std::int64_t length,
              std::int64_t step = 1) const;
  Array select(std::size_t dim, std::int64_t index) const;
  /// A contiguous array's elements, in another shape of the same size.
  Array regrouped(const Shape& wanted) const { return {storage_, wanted, dtype_, layout_.offset}; }
  /// Empty when the strides do not allow the shape without a copy.
  std::optional<Array> view(const Shape& wanted) const;
  /// A contiguous array's memory, as one row of uint8.
  Array as_bytes() const;

 private:
  Array(std::shared_ptr<Storage> storage, const Shape& shape, DType dtype, std::int64_t offset)
      : storage_(std::move(storage)),
        layout_{shape, contiguous_strides(shape), offset},
        dtype_(dtype) {}

  void run_deferred_kernels() const;

  std::shared_ptr<Storage> storage_;
  Layout layout_;
  DType dtype_ = DType::Float32;
};

}  // namespace lockstep::detail
