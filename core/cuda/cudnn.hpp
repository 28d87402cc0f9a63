#pragma once

// cuDNN's graph API, which describes everything with one kind of object: the descriptor.

#include <memory>
#include <span>
#include <vector>

#include <cudnn_graph.h>

#include <lockstep/core/cuda/runtime.hpp>

namespace lockstep::detail::cuda::cudnn {

/// Loads the library at the first call, and returns whether that worked. Nothing else in this file
/// may be used unless it did.
bool is_loaded();
/// The version of the loaded library, such as 91900 for 9.19.0.
std::size_t version();

/// cuDNN's state for one GPU. Only one thread may use it at a time. Like a backend, it is never
/// destroyed.
class Handle : NonCopyable {
 public:
  /// Selects the GPU of `stream`, and returns a handle that queues its work on that stream.
  cudnnHandle_t on(const CudaStream& stream);

 private:
  cudnnHandle_t handle_ = nullptr;
};

/// A tensor, an operation, an engine, a plan or any other of cuDNN's objects. First set its
/// attributes, and then finalize it. After that it can be read, and be an attribute of another.
/// Copies refer to the same descriptor.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  /// Sets an attribute to `count` values of that type.
  void set(Name name, Type type, const void* values, std::int64_t count = 1);
  void set(Name name, std::int64_t number) { set(name, CUDNN_TYPE_INT64, &number); }
  void set(Name name, std::span<const std::int64_t> numbers) {
    set(name, CUDNN_TYPE_INT64, numbers.data(), std::ssize(numbers));
  }
  /// Sets an attribute to another descriptor, and keeps that alive as long as this one.
  void set(Name name, const Descriptor& other);

  /// Returns false if cuDNN does not support these attributes.
  [[nodiscard]] bool finalize();

  /// Reads at most `capacity` values of an attribute, and returns how many it has read.
  std::int64_t get(Name name, Type type, void* values, std::int64_t capacity = 1) const;
  /// Reads an attribute that is a descriptor of that type.
  Descriptor get_descriptor(Name name, cudnnBackendDescriptorType_t type) const;
  /// Reads an attribute that is a list of descriptors of that type.
  std::vector<Descriptor> get_descriptors(Name name, cudnnBackendDescriptorType_t type) const;

  /// Queues this execution plan. `variant_pack` has the addresses of its tensors and workspace.
  void execute(cudnnHandle_t handle, const Descriptor& variant_pack) const;

 private:
  // The members are destroyed from last to first, so a descriptor goes before those that it uses.
  std::vector<Descriptor> uses_;
  std::shared_ptr<void> raw_;
};

}  // namespace lockstep::detail::cuda::cudnn
