// A program that tests the simulated cuDNN. It runs one convolution and prints an element of the
// result. The first argument names a bug to plant, or is "none". cudnn_test.cpp runs it.

#include <array>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include <cuda_runtime.h>
#include <cudnn_graph.h>

namespace {

using Descriptor = cudnnBackendDescriptor_t;
using Name = cudnnBackendAttributeName_t;
using Numbers = std::vector<std::int64_t>;

std::string bug;

Descriptor make(cudnnBackendDescriptorType_t kind) {
  Descriptor descriptor = nullptr;
  cudnnBackendCreateDescriptor(kind, &descriptor);
  return descriptor;
}

template <class Value>
void set(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type, Value value) {
  cudnnBackendSetAttribute(descriptor, name, type, 1, static_cast<const void*>(&value));
}
void set_numbers(Descriptor descriptor, Name name, const Numbers& numbers) {
  cudnnBackendSetAttribute(descriptor, name, CUDNN_TYPE_INT64, std::ssize(numbers), numbers.data());
}
void set_part(Descriptor descriptor, Name name, Descriptor part) {
  set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part);
}

/// Describes two channels-last images with two channels and `side` x `side` pixels.
Descriptor tensor(std::int64_t id, std::int64_t side) {
  Descriptor result = make(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  set_numbers(result, CUDNN_ATTR_TENSOR_UNIQUE_ID, {bug == "same_id" ? 1 : id});
  set_numbers(result, CUDNN_ATTR_TENSOR_DIMENSIONS, {2, 2, side, side});
  set_numbers(result, CUDNN_ATTR_TENSOR_STRIDES,
              bug == "layout" ? Numbers{2 * side * side, side * side, side, 1}
                              : Numbers{2 * side * side, 1, 2 * side, 2});
  set(result, CUDNN_ATTR_TENSOR_DATA_TYPE,
      bug == "attribute_type" ? CUDNN_TYPE_INT32 : CUDNN_TYPE_DATA_TYPE,
      bug == "mixed_types" && id == 2 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT);
  if (bug != "missing") set_numbers(result, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16});
  if (bug != "unfinalized") cudnnBackendFinalize(result);
  if (bug == "changed") set_numbers(result, CUDNN_ATTR_TENSOR_UNIQUE_ID, {id});
  return result;
}

Descriptor convolution() {
  Descriptor result = make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  set(result, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  set(result, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
      CUDNN_CROSS_CORRELATION);
  set_numbers(result, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
  set_numbers(result, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {0, 0});
  set_numbers(result, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {0, 0});
  set_numbers(result, CUDNN_ATTR_CONVOLUTION_DILATIONS, Numbers(bug == "count" ? 1 : 2, 1));
  set_numbers(result, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {1, 1});
  cudnnBackendFinalize(result);
  return result;
}

Descriptor operation() {
  Descriptor result = make(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  Descriptor input = tensor(1, 2);
  set_part(result,
           bug == "other_pass" ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X
                               : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
           input);
  set_part(result, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor(2, 1));
  set_part(result, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensor(3, bug == "shapes" ? 1 : 2));
  set_part(result, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
           bug == "wrong_kind" ? input : convolution());
  set(result, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F);
  set(result, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F);
  if (bug == "beta_type")
    set(result, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_DOUBLE, 0.0);
  if (bug == "destroyed") cudnnBackendDestroyDescriptor(input);
  cudnnBackendFinalize(result);
  return result;
}

Descriptor plan(cudnnHandle_t handle) {
  Descriptor graph = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  set_part(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, operation());
  set(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  cudnnBackendFinalize(graph);
  Descriptor heuristics = make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  set_part(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  set(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
  cudnnBackendFinalize(heuristics);
  std::array<Descriptor, 16> engines{};
  for (Descriptor& engine : engines) engine = make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  std::int64_t count = 0;
  cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                           engines.size(), &count, static_cast<void*>(engines.data()));
  // The first engine is not deterministic. The last is exact, and needs 77 bytes of workspace.
  Descriptor result = make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  set_part(result, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
           engines.at(bug == "first_engine" ? 0 : count - 1));
  set(result, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
  cudnnBackendFinalize(result);
  return result;
}

/// Returns device memory that holds 1, 2, 3 and so on.
float* counting(std::size_t count, cudaStream_t stream) {
  float* pinned = nullptr;
  float* data = nullptr;
  cudaHostAlloc(&pinned, count * sizeof(float), 0);
  cudaMalloc(&data, count * sizeof(float));
  for (std::size_t i = 0; i < count; ++i) pinned[i] = static_cast<float>(i + 1);
  cudaMemcpyAsync(data, pinned, count * sizeof(float), cudaMemcpyHostToDevice, stream);
  return data;
}

Descriptor variant_pack(float* output, cudaStream_t stream) {
  const std::array<void*, 3> pointers{output, counting(17, stream) + (bug == "misaligned" ? 1 : 0),
                                      counting(4, stream)};
  Descriptor result = make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  set_numbers(result, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {3, 1, bug == "unknown_id" ? 9 : 2});
  cudnnBackendSetAttribute(result, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3,
                           static_cast<const void*>(pointers.data()));
  set(result, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
      counting(bug == "small_workspace" ? 19 : 20, stream));
  cudnnBackendFinalize(result);
  return result;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  bug = argv[1];
  std::array<cudaStream_t, 2> streams{};
  for (cudaStream_t& stream : streams)
    cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  cudaStream_t stream = streams[0];
  cudnnHandle_t handle = nullptr;
  cudnnCreate(&handle);
  if (bug != "no_stream") cudnnSetStream(handle, streams[bug == "other_stream" ? 1 : 0]);
  float* output = counting(16, stream);
  Descriptor pack = variant_pack(output, stream);
  Descriptor chosen = plan(handle);

  if (bug == "wrong_device") cudaSetDevice(1);
  if (bug.starts_with("graph")) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    cudnnBackendExecute(handle, bug == "graph_plan" ? plan(handle) : chosen, pack);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiateWithFlags(&runnable, graph, 0);
    if (bug == "graph_outlives_plan") cudnnBackendDestroyDescriptor(chosen);
    cudaGraphLaunch(runnable, stream);
  } else {
    cudnnBackendExecute(handle, chosen, pack);
  }

  // The second pixel is (3, 4), and so is the second filter. Element 3 is their dot product.
  float value = 0;
  cudaMemcpyAsync(&value, output + 3, sizeof(value), cudaMemcpyDeviceToHost, stream);
  while (cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
  std::printf("%g\n", value);
}
