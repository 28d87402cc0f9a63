#include <algorithm>
#include <cmath>

#include <lockstep/autograd/exposed_memory.hpp>
#include <lockstep/autograd/from_blob.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

Layout layout_of_blob(const char* op, const Shape& shape, const std::optional<Shape>& strides) {
  require_valid(op, shape);
  if (!strides) return {shape, contiguous_strides(shape)};
  if (strides->size() != shape.size())
    fail("[{}] the strides {} do not give one number for each size of {}", op, *strides, shape);
  Layout layout{shape, contiguous_strides(shape)};
  if (product(shape) == 0) return layout;
  double last = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;  // Its stride is never used, and may be anything.
    layout.strides[d] = (*strides)[d];
    last += static_cast<double>(shape[d] - 1) * static_cast<double>(layout.strides[d]);
    if (layout.strides[d] < 0 || last > 0x1p56)
      fail(
          "[{}] the strides are {}; they count elements, and must be 0 or more, and reach no "
          "further than memory does",
          op, *strides);
  }
  return layout;
}

/// Returns whether two indices may name the same element, as those of sliding windows do. Strides
/// of 0 do not count, since an expanded tensor has its own check.
bool has_overlapping_strides(const Layout& layout) {
  std::vector<std::pair<std::int64_t, std::int64_t>> strides_and_sizes;
  for (std::size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] > 1 && layout.strides[d] > 0)
      strides_and_sizes.emplace_back(layout.strides[d], layout.shape[d]);
  }
  std::ranges::sort(strides_and_sizes);
  std::int64_t last = 0;
  for (const auto& [stride, size] : strides_and_sizes) {
    if (stride <= last) return true;
    last += (size - 1) * stride;
  }
  return false;
}

void require_usable_address(const char* op, const void* address, DType dtype, Device device) {
  if (address == nullptr) fail("[{}] the pointer is null", op);
  if (reinterpret_cast<std::uintptr_t>(address) % element_size(dtype) != 0)
    fail("[{}] the pointer is not aligned to the {} bytes of {}", op, element_size(dtype), dtype);
  if (const std::optional<Device> owner = device_of_address(address); owner && owner != device) {
    fail("[{}] the pointer is to memory of {}, but the device is {}; set the option .device", op,
         *owner, device);
  }
}

/// Calls `deleter` once no queued kernel can use the memory any more.
void release_blob(void* address, Device device, const std::function<void(void*)>& deleter) {
  if (!deleter) return;
  try {
    if (!device.is_cpu()) cuda_backend(device.index()).compute_stream().synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next device call reports it.
  }
  deleter(address);
}

}  // namespace

Array detail::private_copy(const Array& array) {
  const Layout& layout = array.layout();
  const std::int64_t length = layout.end() - layout.offset;
  if (length > array.numel()) return kernels::clone(array);
  return kernels::clone(array.with_layout({{length}, {1}, layout.offset}))
      .with_layout({layout.shape, layout.strides});
}

void detail::protect_from_pointers(Tensor& gradient) {
  const Exposure exposure = array_of("backward", gradient).storage().exposure();
  if (exposure == Exposure::Writes && !is_sole_owner(gradient)) gradient = gradient.clone();
}

void detail::require_not_read_only(const char* op, const Array& array) {
  if (!array.storage().is_read_only()) return;
  fail(
      "[{}] cannot write to a tensor that from_blob made from a const pointer, or with strides "
      "that overlap; clone() it first",
      op);
}

Tensor detail::view_memory(const char* op, void* address, DType dtype, bool is_const,
                           const Shape& shape, const BlobOptions& options) {
  const Layout layout = layout_of_blob(op, shape, options.strides);
  const Device device = options.device;
  backend(device);  // This throws if there is no such GPU.
  if (layout.end() > 0) require_usable_address(op, address, dtype, device);
  if (!device.is_cpu()) refuse_capture("makes a tensor of the program's own GPU memory");
  const std::shared_ptr<std::byte> memory(
      static_cast<std::byte*>(address),
      [device, deleter = options.deleter](void* own) { release_blob(own, device, deleter); });
  // An empty tensor needs none of the memory, so it is released at once.
  const auto storage = layout.end() > 0 ? std::make_shared<Storage>(
                                              memory, layout.end() * element_size(dtype), device)
                                        : std::make_shared<Storage>(0, device);
  storage->expose(Exposure::Writes);
  if (is_const || has_overlapping_strides(layout)) storage->mark_read_only();
  return wrap({storage, layout, dtype});
}

void* Tensor::expose(const char* op, std::optional<DType> wanted, bool is_const,
                     bool as_span) const {
  const Array& array = array_of(op, *this);
  if (wanted && wanted != array.dtype()) {
    fail("[{}] the tensor is {}, but the type asked for is {}; convert it with to() first", op,
         array.dtype(), *wanted);
  }
  if (as_span && !array.device().is_cpu())
    fail("[{}] the tensor is on {}; move it with to(Device::cpu()), or use data()", op,
         array.device());
  if (as_span && !array.is_contiguous()) {
    fail(
        "[{}] shape {} with strides {} is not contiguous; call contiguous() first, or use data() "
        "and strides()",
        op, array.shape(), array.strides());
  }
  if (!is_const) require_not_read_only(op, array);
  note_unrecorded_use(*this);

  Storage& storage = array.storage();
  if (!is_const && storage.exposure() != Exposure::Writes && storage.saved_values > 0) {
    const Array bytes(array.shared_storage(), {{storage.bytes()}, {1}}, DType::UInt8);
    storage.snapshot = kernels::clone(bytes).shared_storage();
  }
  storage.expose(is_const ? Exposure::Reads : Exposure::Writes);
  return array.data();
}

}  // namespace lockstep
