#pragma once

/// \file
/// Shares tensors with other libraries through DLPack, without copying them. This header needs
/// DLPack's own, and lockstep.hpp does not include it.

#include <memory>
#include <string>

#include <dlpack/dlpack.h>

#include <lockstep/autograd/from_blob.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep {

namespace detail {

inline DLDataType dlpack_type(DType dtype) {
  constexpr std::uint8_t kBool = 6;  // DLPack has a name for this code only from version 0.8 on.
  std::uint8_t code = kDLFloat;
  if (dtype == DType::Bool) code = kBool;
  if (dtype == DType::UInt8) code = kDLUInt;
  if (dtype == DType::Int64) code = kDLInt;
  if (dtype == DType::BFloat16) code = kDLBfloat;
  return {code, static_cast<std::uint8_t>(8 * element_size(dtype)), 1};
}

inline DType dtype_from_dlpack(DLDataType type) {
  using enum DType;
  for (const DType dtype : {Bool, UInt8, Int64, BFloat16, Float32, Float64}) {
    const DLDataType own = dlpack_type(dtype);
    if (own.code == type.code && own.bits == type.bits && type.lanes == 1) return dtype;
  }
  throw Error("[from_dlpack] the elements have type code " + std::to_string(type.code) + ", " +
              std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) +
              " lane(s); convert them to float32, float64, bfloat16, int64, uint8 or bool first");
}

inline Device device_from_dlpack(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged)
    return Device::cuda(device.device_id);
  throw Error("[from_dlpack] the device has type " + std::to_string(device.device_type) +
              "; move the tensor to the CPU or to a CUDA GPU first");
}

/// Keeps alive what an exported tensor points to.
struct ExportedTensor {
  Tensor tensor;
  Shape shape, strides;
  DLManagedTensor managed;
};

}  // namespace detail

/// Returns a DLPack tensor that shares the elements of `tensor`, but not its history. The receiver
/// must call its `deleter` once, when it has finished with the elements. On a GPU, this first waits
/// for the queued kernels, so the receiver may use any stream. Throws as `Tensor::data` does.
inline DLManagedTensor* to_dlpack(const Tensor& tensor) {
  void* const first = tensor.data<void>();
  const Device device = tensor.device();
  synchronize(device);
  auto* const exported =
      new detail::ExportedTensor{tensor.detach(), tensor.shape(), tensor.strides(), {}};
  DLTensor& described = exported->managed.dl_tensor;
  described.data = first;
  described.device = {device.is_cpu() ? kDLCPU : kDLCUDA, device.index()};
  described.ndim = static_cast<int>(tensor.dim());
  described.dtype = detail::dlpack_type(tensor.dtype());
  described.shape = &exported->shape[0];
  described.strides = &exported->strides[0];
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<detail::ExportedTensor*>(self->manager_ctx);
  };
  return &exported->managed;
}

/// Returns a tensor that shares the elements of `managed`, and calls its `deleter` when the last
/// view has gone. On a GPU, the sender's kernels must have finished, or be queued on
/// `current_cuda_stream`. Throws as `from_blob` does, and for a dtype or a device that Lockstep
/// lacks. The caller then still owns `managed`.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) throw Error("[from_dlpack] the pointer is null");
  const DLTensor& described = managed->dl_tensor;
  const auto listed = [&](const std::int64_t* numbers) {
    Shape list;
    for (int d = 0; d < described.ndim; ++d) list.push_back(numbers[d]);
    return list;
  };
  BlobOptions options{.device = detail::device_from_dlpack(described.device),
                      .deleter = [managed](void* /*first*/) {
                        if (managed->deleter != nullptr) managed->deleter(managed);
                      }};
  if (described.strides != nullptr) options.strides = listed(described.strides);
  return detail::view_memory("from_dlpack",
                             static_cast<char*>(described.data) + described.byte_offset,
                             detail::dtype_from_dlpack(described.dtype), /*is_const=*/false,
                             listed(described.shape), options);
}

}  // namespace lockstep
