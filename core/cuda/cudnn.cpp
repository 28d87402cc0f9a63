#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>

#include <lockstep/core/cuda/cudnn.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/library.hpp>

namespace lockstep::detail::cuda::cudnn {
namespace {

/// The cuDNN functions that are used, looked up by name in the loaded library.
struct Functions {
  // Try the library that the build found, and then the system's search path.
  os::Library library{{LOCKSTEP_CUDNN_PATH, message("libcudnn.so.{}", CUDNN_MAJOR)}};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define LOCKSTEP_LOAD(name) decltype(&::name) name = library.find<decltype(::name)>(#name)
  LOCKSTEP_LOAD(cudnnGetVersion);
  LOCKSTEP_LOAD(cudnnGetErrorString);
  LOCKSTEP_LOAD(cudnnGetLastErrorString);
  LOCKSTEP_LOAD(cudnnCreate);
  LOCKSTEP_LOAD(cudnnSetStream);
  LOCKSTEP_LOAD(cudnnBackendCreateDescriptor);
  LOCKSTEP_LOAD(cudnnBackendDestroyDescriptor);
  LOCKSTEP_LOAD(cudnnBackendSetAttribute);
  LOCKSTEP_LOAD(cudnnBackendFinalize);
  LOCKSTEP_LOAD(cudnnBackendGetAttribute);
  LOCKSTEP_LOAD(cudnnBackendExecute);
#undef LOCKSTEP_LOAD
};

/// Prints only the first time. Convolutions still work without cuDNN, so this is not an error.
void warn_of_broken_library(const char* reason) {
  static std::atomic<bool> warned = false;
  if (warned.exchange(true)) return;
  const std::string warning =
      message("lockstep: WARNING: convolutions are slower, since cuDNN did not load: {}\n", reason);
  std::fputs(warning.c_str(), stderr);
}

/// Returns null if the library cannot be loaded.
const Functions* api() {
  static const Functions* const loaded = []() -> const Functions* {
    try {
      return new Functions;
    } catch (const Error& error) {
      warn_of_broken_library(error.what());
      return nullptr;
    }
  }();
  return loaded;
}

void check_cudnn(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  api()->cudnnGetLastErrorString(reason.data(), reason.size() - 1);
  fail("[convolution] cuDNN failed to {}: {} ({}); set LOCKSTEP_NO_CUDNN=1 to run without it", what,
       api()->cudnnGetErrorString(status), reason.data());
}

}  // namespace

bool is_loaded() { return api() != nullptr; }

std::size_t version() { return api()->cudnnGetVersion(); }

cudnnHandle_t Handle::on(const CudaStream& stream) {
  cudaStream_t raw = stream.use();
  if (handle_ == nullptr) {
    cudnnHandle_t created = nullptr;
    check_cudnn(api()->cudnnCreate(&created), "start");
    handle_ = created;
  }
  check_cudnn(api()->cudnnSetStream(handle_, raw), "take its stream");
  return handle_;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t raw = nullptr;
  check_cudnn(api()->cudnnBackendCreateDescriptor(type, &raw), "make a descriptor");
  raw_.reset(raw, api()->cudnnBackendDestroyDescriptor);
}

void Descriptor::set(Name name, Type type, const void* values, std::int64_t count) {
  check_cudnn(api()->cudnnBackendSetAttribute(raw_.get(), name, type, count, values),
              "set an attribute");
}

void Descriptor::set(Name name, const Descriptor& other) {
  cudnnBackendDescriptor_t raw = other.raw_.get();
  set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<const void*>(&raw));
  uses_.push_back(other);
}

bool Descriptor::finalize() {
  const cudnnStatus_t status = api()->cudnnBackendFinalize(raw_.get());
  // A lack of memory must not count as a refusal. Another engine would then be chosen, and the
  // result's bits would depend on how much memory was free.
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    check_cudnn(status, "allocate memory");
  }
  // cuDNN loads its engines from further libraries, which can be missing or of another version. The
  // statuses from 1000 to 1999 report such problems.
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_CATEGORY(CUDNN_STATUS_NOT_INITIALIZED))
    warn_of_broken_library(api()->cudnnGetErrorString(status));
  return status == CUDNN_STATUS_SUCCESS;
}

std::int64_t Descriptor::get(Name name, Type type, void* values, std::int64_t capacity) const {
  std::int64_t count = 0;
  check_cudnn(api()->cudnnBackendGetAttribute(raw_.get(), name, type, capacity, &count, values),
              "read an attribute");
  return std::min(count, capacity);
}

// cuDNN does not make the descriptors that it returns. It fills in those that the caller has made.
Descriptor Descriptor::get_descriptor(Name name, cudnnBackendDescriptorType_t type) const {
  Descriptor result(type);
  result.uses_.push_back(*this);
  cudnnBackendDescriptor_t raw = result.raw_.get();
  get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void*>(&raw));
  return result;
}

std::vector<Descriptor> Descriptor::get_descriptors(Name name,
                                                    cudnnBackendDescriptorType_t type) const {
  std::int64_t count = 0;
  check_cudnn(api()->cudnnBackendGetAttribute(raw_.get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0,
                                              &count, nullptr),
              "count an attribute's values");
  if (count == 0) return {};
  std::vector<Descriptor> results;
  std::vector<cudnnBackendDescriptor_t> raw;
  for (std::int64_t i = 0; i < count; ++i) {
    results.emplace_back(type).uses_.push_back(*this);
    raw.push_back(results.back().raw_.get());
  }
  // The first count is only an upper bound.
  count = get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void*>(raw.data()), count);
  results.erase(results.begin() + count, results.end());
  return results;
}

void Descriptor::execute(cudnnHandle_t handle, const Descriptor& variant_pack) const {
  check_cudnn(api()->cudnnBackendExecute(handle, raw_.get(), variant_pack.raw_.get()), "run");
}

}  // namespace lockstep::detail::cuda::cudnn
