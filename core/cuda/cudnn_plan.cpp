// Describes a convolution to cuDNN, and chooses an engine for it. Each descriptor is made from the
// one before: tensors, an operation, an operation graph, the engines' configurations, and a plan.

#include <algorithm>
#include <array>

#include <lockstep/core/cuda/cudnn_plan.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cuda::cudnn {
namespace {

using Pass = ConvolutionJob::Pass;

// A plan knows its tensors only by these ids. Each execution gives an address for each id.
constexpr std::int64_t kInputId = 1;
constexpr std::int64_t kWeightId = 2;
constexpr std::int64_t kOutputId = 3;

/// cuDNN has an operation for each pass, and each has its own names for the same attributes.
struct OperationNames {
  cudnnBackendDescriptorType_t type;
  Descriptor::Name input, weight, output, convolution, alpha, beta;
};

OperationNames names_for(Pass pass) {
  if (pass == Pass::Forward) {
    return {.type = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            .input = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            .weight = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            .output = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
            .convolution = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            .alpha = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
            .beta = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
  }
  if (pass == Pass::InputGradient) {
    return {.type = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            .input = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
            .weight = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
            .output = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
            .convolution = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
            .alpha = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
            .beta = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
  }
  return {.type = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
          .input = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
          .weight = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
          .output = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
          .convolution = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
          .alpha = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
          .beta = CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};
}

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::BFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::Float32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/// Finalizes a descriptor that cuDNN may refuse.
std::optional<Descriptor> if_supported(Descriptor descriptor) {
  if (!descriptor.finalize()) return std::nullopt;
  return descriptor;
}

/// Describes a channels-last tensor with the shape and dtype of `array`.
std::optional<Descriptor> describe_tensor(std::int64_t id, const Array& array) {
  const std::array sizes{array.size(0), array.size(1), array.size(2), array.size(3)};
  // Do not take the array's own strides. The stride of a dimension of size 1 can be anything, but
  // cuDNN recognises the layout by all four.
  const std::array<std::int64_t, 4> strides{sizes[2] * sizes[3] * sizes[1], 1, sizes[3] * sizes[1],
                                            sizes[1]};
  const cudnnDataType_t type = data_type(array.dtype());
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, strides);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, ConvolutionPlan::kAlignment);
  return if_supported(tensor);
}

/// cuDNN needs no number of groups, because it follows from the shapes of the input and the weight.
std::optional<Descriptor> describe_convolution(const ConvolutionJob& job) {
  const auto both = [](Size2 size) { return std::array{size.height, size.width}; };
  const cudnnDataType_t sums = data_type(widened(job.input.dtype()));
  // What deep learning calls a convolution does not flip the kernel, so it is a cross-correlation.
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  Descriptor convolution(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  convolution.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &sums);
  convolution.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode);
  convolution.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2);
  convolution.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, both(job.padding));
  convolution.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, both(job.padding));
  convolution.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, both(job.dilation));
  convolution.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, both(job.stride));
  return if_supported(convolution);
}

std::optional<Descriptor> describe_operation(const ConvolutionJob& job) {
  const auto input = describe_tensor(kInputId, job.input);
  const auto weight = describe_tensor(kWeightId, job.weight);
  const auto output = describe_tensor(kOutputId, job.output);
  const auto convolution = describe_convolution(job);
  if (!input || !weight || !output || !convolution) return std::nullopt;

  const OperationNames names = names_for(job.pass);
  Descriptor operation(names.type);
  operation.set(names.input, *input);
  operation.set(names.weight, *weight);
  operation.set(names.output, *output);
  operation.set(names.convolution, *convolution);
  // The result is alpha times the convolution, plus beta times what the memory held before.
  const auto overwrite = [&]<class T>(Descriptor::Type type, T alpha, T beta) {
    operation.set(names.alpha, type, &alpha);
    operation.set(names.beta, type, &beta);
  };
  if (job.input.dtype() == DType::Float64) {
    overwrite(CUDNN_TYPE_DOUBLE, 1.0, 0.0);
  } else {
    overwrite(CUDNN_TYPE_FLOAT, 1.0F, 0.0F);
  }
  return if_supported(operation);
}

std::optional<Descriptor> describe_graph(cudnnHandle_t handle, const ConvolutionJob& job) {
  const auto operation = describe_operation(job);
  if (!operation) return std::nullopt;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, *operation);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, static_cast<const void*>(&handle));
  return if_supported(graph);
}

/// Returns configurations of engines, with those that are likely to be fastest first.
std::vector<Descriptor> suggest_engines(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  if (!heuristics.finalize()) return {};
  return heuristics.get_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                    CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
}

/// Whether an engine with this note would give bits that vary, or a less precise result than a
/// matrix product does.
bool rules_out(cudnnBackendNumericalNote_t note, const ConvolutionJob& job) {
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD: return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:  // Tensor cores round float32 to TF32.
      return job.input.dtype() == DType::Float32 && !job.allow_tf32;
    default: return false;
  }
}

bool has_suitable_numerics(const Descriptor& configuration, const ConvolutionJob& job) {
  const Descriptor engine =
      configuration.get_descriptor(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const std::int64_t count = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                        notes.data(), std::ssize(notes));
  return std::none_of(notes.begin(), notes.begin() + count,
                      [&](cudnnBackendNumericalNote_t note) { return rules_out(note, job); });
}

/// Some engines want a huge workspace. The limit depends only on the job, and not on the memory
/// that is free, so that every run chooses the same engine.
std::int64_t workspace_limit(const ConvolutionJob& job) {
  constexpr std::int64_t kAlwaysAllowed = 256 << 20;
  return kAlwaysAllowed + 4 * (job.input.bytes() + job.weight.bytes() + job.output.bytes());
}

}  // namespace

ConvolutionPlan::ConvolutionPlan(Descriptor plan) : plan_(std::move(plan)) {
  plan_.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &workspace_bytes_);
}

std::optional<ConvolutionPlan> ConvolutionPlan::build(cudnnHandle_t handle,
                                                      const ConvolutionJob& job) {
  const auto graph = describe_graph(handle, job);
  if (!graph) return std::nullopt;
  // Mode A suggests the fast engines. The fallback mode suggests slower ones that suit more shapes.
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : suggest_engines(*graph, mode)) {
      if (!has_suitable_numerics(configuration, job)) continue;
      Descriptor descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
                     static_cast<const void*>(&handle));
      if (!descriptor.finalize()) continue;  // A suggested engine may still refuse the job.
      ConvolutionPlan plan(descriptor);
      if (plan.workspace_bytes() <= workspace_limit(job)) return plan;
    }
  }
  return std::nullopt;
}

void ConvolutionPlan::execute(cudnnHandle_t handle, const Addresses& addresses) const {
  const std::array ids{kInputId, kWeightId, kOutputId};
  const std::array pointers{addresses.input, addresses.weight, addresses.output};
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
           static_cast<const void*>(pointers.data()), std::ssize(pointers));
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids);
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
           static_cast<const void*>(&addresses.workspace));
  if (!pack.finalize()) fail("[convolution] cuDNN refused the addresses of the operands");
  plan_.execute(handle, pack);
}

}  // namespace lockstep::detail::cuda::cudnn
