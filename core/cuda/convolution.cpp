// Convolutions through cuDNN. This file keeps each GPU's plans, and gives cuDNN its operands in the
// layout that the plans expect.

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>

#include <lockstep/core/cuda/convolution.hpp>
#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/cuda/cudnn_plan.hpp>
#include <lockstep/core/cuda/graph.hpp>
#include <lockstep/core/kernels/channels_last.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>

namespace lockstep::detail::cuda {
namespace {

using cudnn::ConvolutionPlan;

bool uses_cudnn() { return !os::get_env_flag("LOCKSTEP_NO_CUDNN") && cudnn::is_loaded(); }

/// cuDNN has the advantage where it may use tensor cores, and for depthwise convolutions, whose
/// products are tiny. Elsewhere im2col is as fast, and more precise: cuDNN 9.19 has a float32
/// engine that rounds as coarsely as Winograd's method does, without the note that should say so.
bool is_for_cudnn(const ConvolutionJob& job) {
  const DType dtype = job.input.dtype();
  const bool is_depthwise = job.groups > 1 && job.weight.size(1) == 1;
  return dtype == DType::BFloat16 || (dtype == DType::Float32 && job.allow_tf32) || is_depthwise;
}

/// One GPU's cuDNN handle and plans. Building a plan takes milliseconds or more, so the most
/// recently used ones are kept.
class PlanCache {
 public:
  /// Returns that GPU's cache, which like its backend is never destroyed.
  static PlanCache& of(const Gpu& gpu) {
    static std::mutex mutex;
    static auto* const caches = new std::map<int, PlanCache>;
    const std::scoped_lock lock(mutex);
    return (*caches)[gpu.index()];
  }

  /// Returns the job's plan, or null if cuDNN has no engine for the job.
  std::shared_ptr<const ConvolutionPlan> plan_for(const ConvolutionJob& job,
                                                  const CudaStream& stream) {
    const Key key = key_for(job);
    const std::scoped_lock lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      auto plan = ConvolutionPlan::build(handle_.on(stream), job);
      if (entries_.size() == kMaxPlans) drop_least_recently_used();
      found = entries_.try_emplace(key).first;
      if (plan) found->second.plan = std::make_shared<ConvolutionPlan>(std::move(*plan));
    }
    found->second.last_use = ++uses_;
    return found->second.plan;
  }

  void execute(const ConvolutionPlan& plan, const ConvolutionPlan::Addresses& addresses,
               const CudaStream& stream) {
    const std::scoped_lock lock(mutex_);
    plan.execute(handle_.on(stream), addresses);
  }

 private:
  static constexpr std::size_t kMaxPlans = 1024;

  using Key = std::vector<std::int64_t>;
  struct Entry {
    std::shared_ptr<const ConvolutionPlan> plan;
    std::int64_t last_use = 0;
  };

  /// The key has no strides and no alignment, because those follow the same rule in every plan.
  static Key key_for(const ConvolutionJob& job) {
    Key key = job.settings();
    key.push_back(static_cast<std::int64_t>(job.input.dtype()));
    for (const Array* operand : {&job.input, &job.weight, &job.output})
      key.insert(key.end(), operand->shape().begin(), operand->shape().end());
    return key;
  }

  void drop_least_recently_used() {
    entries_.erase(std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }

  std::mutex mutex_;
  cudnn::Handle handle_;
  std::map<Key, Entry> entries_;
  std::int64_t uses_ = 0;
};

/// A job's workspace begins with the engine's part. A channels-last copy of the weight follows, at
/// this offset in bytes.
std::int64_t offset_of_weight(const ConvolutionPlan& plan) {
  constexpr std::int64_t kStep = ConvolutionPlan::kAlignment;
  return (plan.workspace_bytes() + kStep - 1) / kStep * kStep;
}

Array weight_in_workspace(const ConvolutionJob& job, const ConvolutionPlan& plan) {
  const Array& weight = job.weight;
  const Shape shape{weight.size(0), weight.size(2), weight.size(3), weight.size(1)};
  const std::int64_t start = job.workspace.as_bytes().layout().offset + offset_of_weight(plan);
  const Layout layout{shape, contiguous_strides(shape), start / element_size(weight.dtype())};
  return Array(job.workspace.shared_storage(), layout, weight.dtype()).permute({0, 3, 1, 2});
}

bool suits_a_plan(const Array& operand) {
  return is_channels_last(operand) &&
         reinterpret_cast<std::uintptr_t>(operand.data()) % ConvolutionPlan::kAlignment == 0;
}

/// A view, such as a part of a batch, can start at any element. Such images are copied. A plan for
/// each alignment would save that copy, but the result's bits would then depend on addresses.
Array aligned_images(const Array& images) {
  if (suits_a_plan(images)) return images;
  return empty_channels_last(images.shape(), images.dtype(), images.device());
}

}  // namespace

std::optional<std::string> cudnn_version() {
  if (!uses_cudnn()) return std::nullopt;
  const std::size_t number = cudnn::version();
  return message("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

std::optional<std::int64_t> CudaBackend::convolution_workspace(const ConvolutionJob& job) {
  // Many of cuDNN's kernels index with 32 bits, and some versions do not check for larger arrays.
  const std::int64_t largest =
      std::max({job.input.numel(), job.weight.numel(), job.output.numel()});
  if (largest > INT32_MAX || !is_for_cudnn(job) || !uses_cudnn()) return std::nullopt;
  const auto plan = PlanCache::of(gpu_).plan_for(job, compute_stream());
  if (!plan) return std::nullopt;
  return offset_of_weight(*plan) + job.weight.bytes();
}

void CudaBackend::convolve(const ConvolutionJob& job) {
  using Pass = ConvolutionJob::Pass;
  PlanCache& cache = PlanCache::of(gpu_);
  const auto plan = cache.plan_for(job, compute_stream());
  if (!plan) fail("[convolution] cuDNN no longer has an engine for a job that it accepted");
  // A plan may own kernels that cuDNN compiled for it, and a graph may outlive its cache entry.
  keep_for_captured_graph(plan);

  /// An array of the job, and the one that cuDNN gets in its place. Often they are the same.
  struct Staged {
    Array own, given;
    bool is_result;
  };
  const std::array<Staged, 3> operands{
      Staged{job.input, aligned_images(job.input), job.pass == Pass::InputGradient},
      Staged{job.weight, suits_a_plan(job.weight) ? job.weight : weight_in_workspace(job, *plan),
             job.pass == Pass::WeightGradient},
      Staged{job.output, aligned_images(job.output), job.pass == Pass::Forward}};

  for (const auto& [own, given, is_result] : operands) {
    if (!is_result && !own.is_same_view(given)) copy(own, given);
  }
  const auto& [input, weight, output] = operands;
  cache.execute(
      *plan, {input.given.data(), weight.given.data(), output.given.data(), job.workspace.data()},
      compute_stream());
  for (const auto& [own, given, is_result] : operands) {
    if (is_result && !own.is_same_view(given)) copy(given, own);
  }
  if (job.pass == Pass::Forward && job.bias.defined())
    kernels::update<functors::Add>(job.output.permute({0, 2, 3, 1}), job.bias);
}

}  // namespace lockstep::detail::cuda
