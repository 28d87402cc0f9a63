// The parts of `Storage` and `Array` that call a backend or the graph capture.

#include <lockstep/core/array.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/slab_allocator.hpp>

namespace lockstep::detail {

Storage::Storage(std::int64_t bytes, Device device) : bytes_(bytes), device_(device) { allocate(); }

void Storage::allocate() {
  if (data_ == nullptr)
    data_ = static_cast<std::byte*>(backend(device_).allocator().allocate(bytes_));
}

Storage::~Storage() {
  if (!external_) backend(device_).allocator().release(data_, bytes_);
}

void Storage::bump_version(const char* op) {
  version_.fetch_add(1, std::memory_order_relaxed);
  last_writer_.store(op, std::memory_order_relaxed);
}

Array Array::empty(const Shape& shape, DType dtype, Device device) {
  require_valid("empty", shape);
  const std::int64_t bytes = product(shape) * element_size(dtype);
  // While a step's kernels are being deferred, a new array gets its memory only when they run.
  CommandList* deferred = device.is_cpu() ? nullptr : GraphCapture::list_for(device);
  return {deferred != nullptr
              ? deferred->make_temporary(bytes)
              : std::allocate_shared<Storage>(SlabAllocator<Storage>(), bytes, device),
          shape, dtype, 0};
}

void Array::keep_out_of_graphs() const {
  if (!device().is_cpu()) refuse_capture("uses GPU memory to which the program has a pointer");
}

void Array::run_deferred_kernels() const {
  if (GraphCapture::list_for(device()) == nullptr) {
    fail(
        "[StepGraph] another thread uses a tensor that the step is still computing; use it after "
        "the step has returned, or pass {{.enabled = false}}");
  }
  refuse_capture("uses a tensor's memory directly");
}

}  // namespace lockstep::detail
