// The entry points of the simulated cuDNN.

#include "cudnn.hpp"

#include <algorithm>

namespace sim::dnn {
namespace {

std::map<cudnnBackendDescriptor_t, std::shared_ptr<Descriptor>>& live_descriptors() {
  static auto* const live = new std::map<cudnnBackendDescriptor_t, std::shared_ptr<Descriptor>>;
  return *live;
}

std::shared_ptr<Descriptor> finalized_descriptor(cudnnBackendDescriptor_t address, Kind kind) {
  auto descriptor = find_descriptor(address);
  if (descriptor->kind != kind) fault("cuDNN was given the wrong kind of descriptor");
  if (!descriptor->finalized) fault("a cuDNN descriptor was used before it was finalized");
  return descriptor;
}

/// Fills in a new descriptor that the caller has made.
void hand_out(const Descriptor& from, const Engine* engine, Kind kind,
              cudnnBackendDescriptor_t address) {
  Descriptor& to = *find_descriptor(address);
  if (to.kind != kind || to.finalized) fault("cuDNN was given the wrong descriptor to fill in");
  to = {.kind = kind, .finalized = true, .convolution = from.convolution, .engine = engine};
}

/// Writes at most `capacity` values, and returns their number.
std::int64_t get_attribute(cudnnBackendDescriptor_t address, Name name, ValueType type,
                           std::int64_t capacity, void* values) {
  const auto source = [&](Kind kind, ValueType expected) -> const Descriptor& {
    if (type != expected) fault("a cuDNN attribute has the wrong type");
    if (capacity < 1 && name != CUDNN_ATTR_ENGINEHEUR_RESULTS) fault("cuDNN was asked for nothing");
    return *finalized_descriptor(address, kind);
  };
  auto* const descriptors = static_cast<cudnnBackendDescriptor_t*>(values);
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    const auto& from = source(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    const auto engines = suggested_engines(
        from.convolution, from.value<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE));
    // Asked only for the count, the real library gives an upper bound.
    if (capacity == 0) return std::ssize(engines) + 1;
    const std::int64_t count = std::min(capacity, std::ssize(engines));
    for (std::int64_t i = 0; i < count; ++i)
      hand_out(from, engines[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, descriptors[i]);
    return count;
  }
  if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    const auto& from = source(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    hand_out(from, from.engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR, descriptors[0]);
    return 1;
  }
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    const auto& from = source(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_TYPE_NUMERICAL_NOTE);
    const std::int64_t count = std::min(capacity, std::ssize(from.engine->notes));
    std::copy_n(from.engine->notes.begin(), count,
                static_cast<cudnnBackendNumericalNote_t*>(values));
    return count;
  }
  if (name != CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
    fault("reading that cuDNN attribute is not simulated");
  const auto& from = source(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_TYPE_INT64);
  *static_cast<std::int64_t*>(values) = from.engine->workspace_bytes;
  return 1;
}

Addresses addresses_in(const Descriptor& pack, const Convolution& convolution) {
  const auto aligned = [](void* address, std::int64_t alignment) {
    if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0)
      fault("cuDNN was given a misaligned address");
    return address;
  };
  const auto ids = pack.values<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.values<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  const auto address_of = [&](const Tensor& tensor) {
    const auto found = std::ranges::find(ids, tensor.id);
    if (found == ids.end()) fault("a variant pack has no address for a tensor's id");
    return aligned(pointers[found - ids.begin()], tensor.alignment);
  };
  return {address_of(convolution.x), address_of(convolution.w), address_of(convolution.y),
          aligned(pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), 128)};
}

/// Call it with the mutex held.
void execute(const std::shared_ptr<Descriptor>& plan, const Addresses& addresses,
             cudaStream_t stream) {
  const auto again = [known = std::weak_ptr(plan), addresses](cudaStream_t other) {
    const std::scoped_lock lock(machine().mutex);
    if (known.expired()) fault("a cuDNN plan was destroyed while a graph still used it");
    execute(known.lock(), addresses, other);
  };
  if (!captured(stream, again)) run_engine(*plan->engine, plan->convolution, addresses, stream);
}

}  // namespace

std::shared_ptr<Descriptor> find_descriptor(cudnnBackendDescriptor_t address) {
  const auto found = live_descriptors().find(address);
  if (found == live_descriptors().end()) fault("cuDNN was given what is not a live descriptor");
  return found->second;
}

}  // namespace sim::dnn

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

std::size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "a simulated error"; }

void cudnnGetLastErrorString(char* message, std::size_t size) { std::fill_n(message, size, '\0'); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const std::scoped_lock lock(sim::machine().mutex);
  sim::forbid_during_capture("cudnnCreate");
  *handle = new cudnnContext{sim::current_device()};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(sim::dnn::Kind kind, cudnnBackendDescriptor_t* address) {
  const std::scoped_lock lock(sim::machine().mutex);
  const auto descriptor = std::make_shared<sim::dnn::Descriptor>(kind);
  *address = descriptor.get();
  sim::dnn::live_descriptors().emplace(*address, descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t address) {
  const std::scoped_lock lock(sim::machine().mutex);
  sim::dnn::live_descriptors().erase(sim::dnn::find_descriptor(address).get());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t address, sim::dnn::Name name,
                                       sim::dnn::ValueType type, std::int64_t count,
                                       const void* values) {
  const std::scoped_lock lock(sim::machine().mutex);
  sim::dnn::set_attribute(*sim::dnn::find_descriptor(address), name, type, count, values);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t address) {
  const std::scoped_lock lock(sim::machine().mutex);
  return sim::dnn::finalize(*sim::dnn::find_descriptor(address));
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t address, sim::dnn::Name name,
                                       sim::dnn::ValueType type, std::int64_t capacity,
                                       std::int64_t* count, void* values) {
  const std::scoped_lock lock(sim::machine().mutex);
  const std::int64_t written = sim::dnn::get_attribute(address, name, type, capacity, values);
  if (count != nullptr) *count = written;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_address,
                                  cudnnBackendDescriptor_t pack_address) {
  namespace dnn = sim::dnn;
  const std::scoped_lock lock(sim::machine().mutex);
  const auto plan =
      dnn::finalized_descriptor(plan_address, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  const auto pack = dnn::finalized_descriptor(pack_address, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  if (handle->device != sim::current_device() || handle->device != plan->device)
    sim::fault("cuDNN was called with the wrong current device");
  dnn::execute(plan, dnn::addresses_in(*pack, plan->convolution), handle->stream);
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
