// The attributes that each of the simulated cuDNN's descriptors takes, and the checks on them.

#include <algorithm>

#include "cudnn.hpp"

namespace sim::dnn {
namespace {

/// An attribute that must be set before its descriptor is finalized.
struct Rule {
  Name name;
  ValueType type;
  std::int64_t count = 1;
  std::vector<Kind> kinds = {};  ///< For a descriptor, the kinds that it may be.
};

constexpr Kind kForward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
constexpr Kind kDataGradient = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
constexpr Kind kFilterGradient = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;

Rule descriptor_rule(Name name, std::vector<Kind> kinds) {
  return {name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, std::move(kinds)};
}

/// `read_operation` relies on this order. Alpha and beta may also be doubles.
std::vector<Rule> operation_rules(Name x, Name w, Name y, Name convolution, Name alpha, Name beta) {
  return {descriptor_rule(x, {CUDNN_BACKEND_TENSOR_DESCRIPTOR}),
          descriptor_rule(w, {CUDNN_BACKEND_TENSOR_DESCRIPTOR}),
          descriptor_rule(y, {CUDNN_BACKEND_TENSOR_DESCRIPTOR}),
          descriptor_rule(convolution, {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR}),
          {alpha, CUDNN_TYPE_FLOAT},
          {beta, CUDNN_TYPE_FLOAT}};
}

const std::vector<Rule>& rules_for(Kind kind) {
  static const std::map<Kind, std::vector<Rule>> kRules{
      {CUDNN_BACKEND_TENSOR_DESCRIPTOR,
       {{CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
        {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4},
        {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4}}},
      {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
       {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE},
        {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE},
        {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64},
        {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2},
        {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, 2},
        {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, 2},
        {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, 2}}},
      {kForward, operation_rules(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA)},
      {kDataGradient, operation_rules(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA)},
      {kFilterGradient, operation_rules(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                                        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA)},
      {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
       {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE},
        descriptor_rule(CUDNN_ATTR_OPERATIONGRAPH_OPS,
                        {kForward, kDataGradient, kFilterGradient})}},
      {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
       {{CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE},
        descriptor_rule(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                        {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR})}},
      {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
       {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
        descriptor_rule(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                        {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR})}},
      {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
       {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3},
        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3},
        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR}}}};
  const auto found = kRules.find(kind);
  if (found == kRules.end()) fault("setting up that kind of cuDNN descriptor is not simulated");
  return found->second;
}

std::size_t size_of(ValueType type) {
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                       type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR;
  return is_wide ? 8 : 4;
}

const Descriptor& part_of(const Descriptor& descriptor, Name name) {
  const auto part = descriptor.attributes.at(name).descriptor.lock();
  if (!part) fault("a cuDNN descriptor was destroyed while another still used it");
  return *part;
}

template <class Numbers>
Numbers numbers_of(const Descriptor& descriptor, Name name) {
  Numbers numbers{};
  std::ranges::copy(descriptor.values<std::int64_t>(name), numbers.begin());
  return numbers;
}

Tensor read_tensor(const Descriptor& descriptor) {
  const Tensor tensor{descriptor.value<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
                      descriptor.value<std::int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
                      descriptor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
                      numbers_of<Four>(descriptor, CUDNN_ATTR_TENSOR_DIMENSIONS),
                      numbers_of<Four>(descriptor, CUDNN_ATTR_TENSOR_STRIDES)};
  const auto [n, c, h, w] = tensor.sizes;
  if (std::min({n, c, h, w, tensor.alignment}) < 1) fault("a cuDNN tensor is empty");
  // The real library also takes other layouts, but its fast engines need this one throughout.
  if (tensor.strides != Four{h * w * c, 1, w * c, c}) fault("a cuDNN tensor is not channels-last");
  return tensor;
}

void check_shapes(const Convolution& convolution) {
  const Four& x = convolution.x.sizes;
  const Four& w = convolution.w.sizes;
  const Four& y = convolution.y.sizes;
  bool match = x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
  for (const int d : {0, 1}) {
    const std::int64_t reach = convolution.dilation[d] * (w[2 + d] - 1) + 1;
    const std::int64_t room = x[2 + d] + 2 * convolution.padding[d] - reach;
    match = match && room >= 0 && y[2 + d] == room / convolution.stride[d] + 1;
  }
  if (!match) fault("the shapes of a convolution do not match");
}

Convolution read_operation(const Descriptor& operation) {
  const std::vector<Rule>& rules = rules_for(operation.kind);
  const Descriptor& settings = part_of(operation, rules[3].name);
  const auto sums = settings.value<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  const auto factor = [&](Name name) -> double {
    const bool is_double = operation.attributes.at(name).type == CUDNN_TYPE_DOUBLE;
    if (is_double != (sums == CUDNN_DATA_DOUBLE)) fault("alpha or beta has the wrong type");
    return is_double ? operation.value<double>(name) : operation.value<float>(name);
  };
  const Convolution result{
      operation.kind,
      read_tensor(part_of(operation, rules[0].name)),
      read_tensor(part_of(operation, rules[1].name)),
      read_tensor(part_of(operation, rules[2].name)),
      numbers_of<Pair>(settings, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
      numbers_of<Pair>(settings, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
      numbers_of<Pair>(settings, CUDNN_ATTR_CONVOLUTION_DILATIONS),
      settings.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION,
      factor(rules[4].name),
      factor(rules[5].name)};
  if (settings.value<std::int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) != 2 ||
      numbers_of<Pair>(settings, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) != result.padding) {
    fault("only two spatial dimensions with equal padding on both sides are simulated");
  }
  const cudnnDataType_t type = result.x.type;
  if (result.w.type != type || result.y.type != type ||
      sums != (type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)) {
    fault("a convolution was given types that do not go together");
  }
  if (std::set{result.x.id, result.w.id, result.y.id}.size() != 3)
    fault("two cuDNN tensors have the same id");
  check_shapes(result);
  return result;
}

int device_of_handle(const Descriptor& descriptor, Name name) {
  const int device = descriptor.value<cudnnHandle_t>(name)->device;
  if (device != current_device()) fault("cuDNN was called with the wrong current device");
  return device;
}

cudnnStatus_t finalize_plan(Descriptor& plan) {
  forbid_during_capture("building a cuDNN plan");
  const Descriptor& configuration = part_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  plan.device = device_of_handle(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
  plan.convolution = configuration.convolution;
  plan.engine = configuration.engine;
  const Four& weight = plan.convolution.w.sizes;
  const std::int64_t multiple = plan.engine->channel_multiple;
  if (weight[0] % multiple != 0 || weight[1] % multiple != 0) return CUDNN_STATUS_NOT_SUPPORTED;
  ++machine().counters.plans_built;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

void set_attribute(Descriptor& descriptor, Name name, ValueType type, std::int64_t count,
                   const void* values) {
  if (descriptor.finalized) fault("a cuDNN descriptor was changed after it was finalized");
  const std::vector<Rule>& rules = rules_for(descriptor.kind);
  const auto rule = std::ranges::find(rules, name, &Rule::name);
  if (rule == rules.end()) fault("a cuDNN descriptor was given an attribute of another kind");
  if (type != rule->type && !(rule->type == CUDNN_TYPE_FLOAT && type == CUDNN_TYPE_DOUBLE))
    fault("a cuDNN attribute has the wrong type");
  if (count != rule->count) fault("a cuDNN attribute has the wrong number of values");

  Descriptor::Attribute attribute{type};
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto part = find_descriptor(*static_cast<const cudnnBackendDescriptor_t*>(values));
    if (!part->finalized) fault("a cuDNN descriptor was used before it was finalized");
    if (std::ranges::count(rule->kinds, part->kind) == 0)
      fault("a cuDNN attribute is the wrong kind of descriptor");
    attribute.descriptor = part;
  } else {
    const auto* first = static_cast<const std::byte*>(values);
    attribute.bytes.assign(first, first + count * size_of(type));
  }
  descriptor.attributes.insert_or_assign(name, attribute);
}

cudnnStatus_t finalize(Descriptor& descriptor) {
  if (descriptor.finalized) fault("a cuDNN descriptor was finalized twice");
  if (descriptor.attributes.size() != rules_for(descriptor.kind).size())
    fault("a cuDNN descriptor lacks a required attribute");
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  switch (descriptor.kind) {
    case kForward:
    case kDataGradient:
    case kFilterGradient: descriptor.convolution = read_operation(descriptor); break;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      descriptor.device = device_of_handle(descriptor, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
      descriptor.convolution = part_of(descriptor, CUDNN_ATTR_OPERATIONGRAPH_OPS).convolution;
      break;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      descriptor.convolution =
          part_of(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).convolution;
      break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: status = finalize_plan(descriptor); break;
    default: break;
  }
  descriptor.finalized = status == CUDNN_STATUS_SUCCESS;
  return status;
}

}  // namespace sim::dnn
