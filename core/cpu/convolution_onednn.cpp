// Convolution with oneDNN's primitives. A primitive is machine code that oneDNN generates for one
// set of shapes. It is chosen by those shapes, and never by timing, so a rerun gives the same bits.
//
// The images stay channels-last. The weight is copied to the workspace in whatever layout the
// primitive likes best, and its gradient is copied back from there.
//
// Most large 3 by 3 convolutions go to winograd.cpp instead, which needs less arithmetic.

#include <algorithm>
#include <map>
#include <new>
#include <string_view>
#include <tuple>

#include <oneapi/dnnl/dnnl.hpp>

#include <lockstep/core/cpu/cpu_backend.hpp>
#include <lockstep/core/cpu/winograd.hpp>
#include <lockstep/core/kernels/convolution.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/threads.hpp>

namespace lockstep::detail::cpu {
namespace {

using MemoryLayout = dnnl::memory::desc;

struct ConvolutionPlan {
  dnnl::primitive convolution;
  dnnl::reorder reorder;  ///< Converts between the weight's two layouts, if they differ.
  MemoryLayout input, weight, packed_weight, output, bias, scratchpad;
  /// The workspace holds the packed weight, and then the scratchpad from this byte on.
  std::int64_t scratchpad_start = 0;
};

const dnnl::engine& convolution_engine() {
  thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

/// Has oneDNN choose an implementation. The result is empty if it has none. oneDNN 2 wants the
/// arguments in a struct named `desc`, which oneDNN 3 no longer has.
template <class Primitive, class Arguments, class... Forward>
typename Primitive::primitive_desc choose_implementation(const Arguments& arguments,
                                                         const Forward&... forward) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto choose = [&](const auto&... unpacked) -> typename Primitive::primitive_desc {
    if constexpr (requires { typename Primitive::desc; }) {
      return {typename Primitive::desc(unpacked...), attributes, convolution_engine(), forward...,
              /*allow_empty=*/true};
    } else {
      return {convolution_engine(), unpacked..., forward..., attributes, /*allow_empty=*/true};
    }
  };
  return std::apply(choose, arguments);
}

/// Returns a plan that has only the layouts of the job's own arrays. Its `packed_weight` leaves the
/// choice to oneDNN.
ConvolutionPlan layouts_of(const ConvolutionJob& job) {
  using Tag = dnnl::memory::format_tag;
  const auto type = job.input.dtype() == DType::Float32 ? dnnl::memory::data_type::f32
                                                        : dnnl::memory::data_type::bf16;
  const auto sizes = [](const Array& array) {
    return dnnl::memory::dims(array.shape().begin(), array.shape().end());
  };
  dnnl::memory::dims weight = sizes(job.weight);
  if (job.groups > 1) {
    weight[0] /= job.groups;
    weight.insert(weight.begin(), job.groups);
  }
  ConvolutionPlan plan;
  plan.input = {sizes(job.input), type, Tag::nhwc};
  plan.output = {sizes(job.output), type, Tag::nhwc};
  plan.weight = {weight, type, job.groups > 1 ? Tag::goihw : Tag::oihw};
  plan.packed_weight = {weight, type, Tag::any};
  if (job.bias.defined()) plan.bias = {sizes(job.bias), type, Tag::x};
  return plan;
}

/// Returns the implementation of the job's pass, which is empty if there is none.
dnnl::primitive_desc implementation_of(const ConvolutionJob& job, const ConvolutionPlan& plan) {
  const auto pair = [](Size2 size, std::int64_t less = 0) {
    return dnnl::memory::dims{size.height - less, size.width - less};
  };
  // oneDNN's dilation is the gap between the kernel's entries, and it pads each side separately.
  const std::tuple window{pair(job.stride), pair(job.dilation, 1), pair(job.padding),
                          pair(job.padding)};
  const auto direct = dnnl::algorithm::convolution_direct;
  auto forward = choose_implementation<dnnl::convolution_forward>(
      std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training, direct, plan.input,
                                plan.packed_weight, plan.bias, plan.output),
                     window));
  if (!forward || job.pass == ConvolutionJob::Pass::Forward) return forward;
  const auto arguments =
      std::tuple_cat(std::tuple(direct, plan.input, plan.packed_weight, plan.output), window);
  if (job.pass == ConvolutionJob::Pass::InputGradient)
    return choose_implementation<dnnl::convolution_backward_data>(arguments, forward);
  return choose_implementation<dnnl::convolution_backward_weights>(arguments, forward);
}

/// Whether oneDNN accepts the job, but is known to get it wrong on channels-last images.
bool meets_onednn_bug(const ConvolutionJob& job) {
  const bool writes_weight = job.pass == ConvolutionJob::Pass::WeightGradient;
  const bool is_1_by_1 = job.weight.size(2) * job.weight.size(3) == 1;
  const std::int64_t channels = job.weight.size(1);
  const std::int64_t filters = job.weight.size(0) / job.groups;
  // With fewer channels than a vector holds, 2.6 and 3.13 write past the end of the scratchpad.
  if (writes_weight && is_1_by_1 && job.stride != 1 && channels < 16) return true;
  if (job.input.dtype() != DType::BFloat16) return false;
  // If the stride is wider than the image, both read scratchpad that they have not written.
  if (writes_weight && job.stride.width > job.input.size(3)) return true;
  // bfloat16 numbers are multiplied in pairs, and 2.6 gives wrong sums if a channel is left over.
  return is_1_by_1 && (channels % 2 != 0 || filters % 2 != 0);
}

/// Returns nothing if oneDNN has at best a reference implementation, which is slower than im2col.
std::optional<ConvolutionPlan> make_convolution_plan(const ConvolutionJob& job) {
  if (meets_onednn_bug(job)) return std::nullopt;
  ConvolutionPlan plan = layouts_of(job);
  const dnnl::primitive_desc chosen = implementation_of(job, plan);
  if (!chosen || std::string_view(chosen.impl_info_str()).starts_with("ref")) return std::nullopt;
  plan.convolution = dnnl::primitive(chosen);
  plan.scratchpad = chosen.scratchpad_desc();

  const bool writes_weight = job.pass == ConvolutionJob::Pass::WeightGradient;
  plan.packed_weight = writes_weight ? chosen.diff_weights_desc(0) : chosen.weights_desc(0);
  if (plan.packed_weight != plan.weight) {
    const dnnl::engine& engine = convolution_engine();
    plan.reorder = dnnl::reorder({engine, writes_weight ? plan.packed_weight : plan.weight, engine,
                                  writes_weight ? plan.weight : plan.packed_weight});
    constexpr std::size_t kCacheLine = 64;
    plan.scratchpad_start = (plan.packed_weight.get_size() / kCacheLine + 1) * kCacheLine;
  }
  return plan;
}

/// Returns the job's plan. Making one is slow, so each thread keeps those that it has made.
const std::optional<ConvolutionPlan>& convolution_plan(const ConvolutionJob& job) {
  constexpr std::size_t kMaxPlans = 512;
  thread_local std::map<std::vector<std::int64_t>, std::optional<ConvolutionPlan>> plans;

  // The key includes the thread count, because a primitive fixes that when it is created.
  std::vector<std::int64_t> key = job.settings();
  for (const Array* array : {&job.input, &job.weight})
    key.insert(key.end(), array->shape().begin(), array->shape().end());
  key.insert(key.end(), {static_cast<std::int64_t>(job.input.dtype()), job.bias.defined() ? 1 : 0,
                         get_num_threads()});
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (plans.size() == kMaxPlans) plans.clear();
  return plans.emplace(std::move(key), make_convolution_plan(job)).first->second;
}

void run_convolution_plan(const ConvolutionPlan& plan, const ConvolutionJob& job) {
  const dnnl::engine& engine = convolution_engine();
  thread_local dnnl::stream stream(engine);
  dnnl::memory weight(plan.weight, engine, job.weight.data());
  dnnl::memory packed =
      plan.reorder ? dnnl::memory(plan.packed_weight, engine, job.workspace.data()) : weight;
  using Pass = ConvolutionJob::Pass;
  const bool writes_weight = job.pass == Pass::WeightGradient;
  std::unordered_map<int, dnnl::memory> arguments{
      {job.pass == Pass::InputGradient ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
       {plan.input, engine, job.input.data()}},
      {writes_weight ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed},
      {job.pass == Pass::Forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
       {plan.output, engine, job.output.data()}},
      {DNNL_ARG_SCRATCHPAD,
       {plan.scratchpad, engine, job.workspace.data() + plan.scratchpad_start}}};
  if (job.bias.defined()) arguments[DNNL_ARG_BIAS] = {plan.bias, engine, job.bias.data()};

  if (plan.reorder && !writes_weight) plan.reorder.execute(stream, weight, packed);
  plan.convolution.execute(stream, arguments);
  if (plan.reorder && writes_weight) plan.reorder.execute(stream, packed, weight);
  stream.wait();
}

/// Without instructions for bfloat16, oneDNN imitates them, and float32 is faster.
bool has_bfloat16_instructions() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

[[noreturn]] void refuse_convolution(const ConvolutionJob& job, const dnnl::error& error) {
  if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
  fail("[convolve] oneDNN failed on an input of shape {} and a weight of shape {}: {}",
       job.input.shape(), job.weight.shape(), error.what());
}

}  // namespace

std::optional<std::int64_t> CpuBackend::convolution_workspace(const ConvolutionJob& job) {
  const DType dtype = job.input.dtype();
  if (dtype == DType::Float64 || (dtype == DType::BFloat16 && !has_bfloat16_instructions()))
    return std::nullopt;
  try {
    const std::optional<ConvolutionPlan>& plan = convolution_plan(job);
    if (!plan) return std::nullopt;
    const std::int64_t bytes =
        plan->scratchpad_start + static_cast<std::int64_t>(plan->scratchpad.get_size());
    return suits_winograd(job) ? std::max(bytes, winograd_workspace(job)) : bytes;
  } catch (const dnnl::error& error) {
    refuse_convolution(job, error);
  }
}

void CpuBackend::convolve(const ConvolutionJob& job) {
  if (suits_winograd(job) && try_winograd(job)) return;
  try {
    run_convolution_plan(*convolution_plan(job), job);
  } catch (const dnnl::error& error) {
    refuse_convolution(job, error);
  }
}

}  // namespace lockstep::detail::cpu
