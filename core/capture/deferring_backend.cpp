#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include <lockstep/core/capture/deferring_backend.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/kernels/attention.hpp>
#include <lockstep/core/kernels/convolution.hpp>
#include <lockstep/core/kernels/normalization.hpp>
#include <lockstep/core/kernels/pooling.hpp>
#include <lockstep/core/kernels/resampling.hpp>
#include <lockstep/core/kernels/scan.hpp>
#include <lockstep/core/kernels/sorting.hpp>
#include <lockstep/core/kernels/unfold.hpp>

namespace lockstep::detail {
namespace {

template <class Value>
std::int64_t setting(Value value) {
  return static_cast<std::int64_t>(value);
}

void append_number(std::vector<std::int64_t>& settings, Scalar number) {
  settings.insert(settings.end(),
                  {setting(number.dtype()), number.whole(), CommandList::bits(number.real())});
}

/// Returns the device's deferred compute stream. It is never destroyed, because a collective's
/// `Work` may use it after the step has ended.
Stream& deferred_compute_stream(Device device) {
  static std::mutex mutex;
  static auto* const streams = new std::map<int, DeferredStream>;
  const std::scoped_lock lock(mutex);
  return streams->try_emplace(device.index(), device).first->second;
}

/// Each method must pass every argument as a setting, an array or a dynamic argument. An argument
/// that is left out could change without changing the signature, and a replay would use its old
/// value.
class DeferringBackend final : public Backend {
 public:
  explicit DeferringBackend(CommandList& list)
      : list_(list),
        gpu_(cuda_backend(list.device().index())),
        stream_(deferred_compute_stream(list.device())) {}

  CachingAllocator& allocator() override { return gpu_.allocator(); }
  Stream& compute_stream() override { return stream_; }

  // These calls cannot be deferred, so they go straight to the GPU's backend. Those that copy data
  // call `refuse_capture` there, which first runs the commands deferred so far.
  std::unique_ptr<DeviceGraph> capture(const std::function<void()>& queue) override {
    return gpu_.capture(queue);
  }
  void upload(const void* host, const Array& out) override { gpu_.upload(host, out); }
  PinnedBuffer pinned_buffer(std::int64_t bytes) override { return gpu_.pinned_buffer(bytes); }
  Event upload_async(PinnedBuffer from, std::span<const Array> out) override {
    return gpu_.upload_async(std::move(from), out);
  }
  void download(const Array& in, void* host) override { gpu_.download(in, host); }

  void fill(Scalar value, const Array& out) override {
    std::vector<std::int64_t> settings;
    append_number(settings, value);
    add(settings, {out}, [value](Backend& gpu, Arrays a) { gpu.fill(value, a[0]); });
  }
  void iota(const Array& out) override {
    add({}, {out}, [](Backend& gpu, Arrays a) { gpu.iota(a[0]); });
  }
  void copy(const Array& in, const Array& out) override {
    add({}, {in, out}, [](Backend& gpu, Arrays a) { gpu.copy(a[0], a[1]); });
  }
  void map(const Formula& formula, DType dtype, std::span<const Operand> inputs,
           const Array& out) override {
    std::vector<std::int64_t> settings{setting(formula.functor.index()), setting(formula.part),
                                       setting(dtype)};
    std::vector<Array> arrays;
    std::array<Scalar, 3> numbers;
    for (const Operand& input : inputs) {
      append_number(settings, input.number);
      numbers[arrays.size()] = input.number;
      arrays.push_back(input.array);
    }
    arrays.push_back(out);
    add(settings, arrays, [formula, dtype, numbers](Backend& gpu, Arrays a) {
      std::vector<Operand> operands;
      for (std::size_t i = 0; i + 1 < a.size(); ++i)
        operands.push_back(a[i].defined() ? Operand(a[i]) : Operand(numbers[i]));
      gpu.map(formula, dtype, operands, a.back());
    });
  }
  void sum(const Array& in, const Array& out) override {
    add({}, {in, out}, [](Backend& gpu, Arrays a) { gpu.sum(a[0], a[1]); });
  }
  void arg_extreme(const Array& in, bool largest, const Array& out) override {
    add({setting(largest)}, {in, out},
        [largest](Backend& gpu, Arrays a) { gpu.arg_extreme(a[0], largest, a[1]); });
  }
  void matmul(const Array& left, const Array& right, const Array& bias, bool then_relu,
              const Array& out) override {
    add({setting(allow_tf32()), setting(then_relu)}, {left, right, bias, out},
        [then_relu](Backend& gpu, Arrays a) { gpu.matmul(a[0], a[1], a[2], then_relu, a[3]); });
  }
  void gather_rows(const Array& in, const Array& rows, const Array& out,
                   BadIndex::Kind op) override {
    add({op}, {in, rows, out},
        [op](Backend& gpu, Arrays a) { gpu.gather_rows(a[0], a[1], a[2], op); });
  }
  void gather(const Array& in, const Array& index, const Array& out) override {
    add({}, {in, index, out}, [](Backend& gpu, Arrays a) { gpu.gather(a[0], a[1], a[2]); });
  }
  void scatter_add(const Array& in, const Array& index, const Array& out) override {
    add({}, {in, index, out}, [](Backend& gpu, Arrays a) { gpu.scatter_add(a[0], a[1], a[2]); });
  }
  void cross_entropy(const CrossEntropyJob& job) override {
    add(
        {job.ignore_index, CommandList::bits(job.smoothing)},
        {job.logits, job.labels, job.class_weights, job.losses, job.logit_grads},
        [ignored = job.ignore_index, smoothing = job.smoothing](Backend& gpu, Arrays a) {
          gpu.cross_entropy({a[0], a[1], a[2], ignored, smoothing, a[3], a[4]});
        },
        2);
  }
  void check_probabilities(const Array& targets, double tolerance) override {
    add(
        {CommandList::bits(tolerance)}, {targets},
        [tolerance](Backend& gpu, Arrays a) { gpu.check_probabilities(a[0], tolerance); }, 0);
  }
  void map_rows(const rows::Any& formula, const Array& x, const Array& g, const Array& out,
                const Array& factors) override {
    // A row formula is empty or holds one double. The bit_cast does not compile for a larger one,
    // so no member can be left out of the signature by mistake.
    const auto member = []<class Chosen>(const Chosen& chosen) -> std::int64_t {
      if constexpr (std::is_empty_v<Chosen>) {
        return 0;
      } else {
        return std::bit_cast<std::int64_t>(chosen);
      }
    };
    add(
        {setting(formula.index()), std::visit(member, formula)}, {x, g, out, factors},
        [formula](Backend& gpu, Arrays a) { gpu.map_rows(formula, a[0], a[1], a[2], a[3]); }, 2);
  }
  void dropout(const DynamicArg<DropoutMask>& mask, const Array& in, const Array& out) override {
    add({}, {in, out}, [dynamic_arg = list_.add_dynamic_arg(mask.value)](Backend& gpu, Arrays a) {
      gpu.dropout(dynamic_arg(), a[0], a[1]);
    });
  }
  void optimizer_step(const StepRule& rule, std::span<const StepSlot> slots) override {
    std::vector<Array> arrays;
    for (const auto& [parameter, gradient, states] : slots)
      arrays.insert(arrays.end(), {parameter, gradient, states[0], states[1]});
    const auto add_with = [&](const auto& chosen) {
      add(
          {setting(rule.index())}, arrays,
          [dynamic_arg = list_.add_dynamic_arg(chosen.value)](Backend& gpu, Arrays a) {
            std::vector<StepSlot> with_memory;
            for (std::size_t i = 0; i < a.size(); i += 4)
              with_memory.push_back({a[i], a[i + 1], {a[i + 2], a[i + 3]}});
            gpu.optimizer_step(dynamic_arg(), with_memory);
          },
          arrays.size());
    };
    std::visit(add_with, rule);
  }
  void unfold(const UnfoldJob& job) override { add_job(job, &Backend::unfold); }
  void pool(const PoolJob& job) override { add_job(job, &Backend::pool); }
  void resample(const ResampleJob& job) override { add_job(job, &Backend::resample); }
  void normalize(const NormalizationJob& job) override { add_job(job, &Backend::normalize); }
  void attend(const AttentionJob& job) override {
    if (!job.attention.has_dropout) return add_job(job, &Backend::attend);
    add_job(job, [dynamic_arg = list_.add_dynamic_arg(job.attention.dropout.value)](
                     Backend& gpu, AttentionJob& filled) {
      filled.attention.dropout = dynamic_arg();
      gpu.attend(filled);
    });
  }
  void attend_fused(const FusedAttentionJob& job) override {
    if (!job.inputs.settings.has_dropout) return add_job(job, &Backend::attend_fused);
    add_job(job, [dynamic_arg = list_.add_dynamic_arg(job.inputs.settings.dropout.value)](
                     Backend& gpu, FusedAttentionJob& filled) {
      filled.inputs.settings.dropout = dynamic_arg();
      gpu.attend_fused(filled);
    });
  }
  void sort(const SortJob& job) override { add_job(job, &Backend::sort); }
  void scan(const ScanJob& job) override { add_job(job, &Backend::scan); }
  std::optional<std::int64_t> convolution_workspace(const ConvolutionJob& job) override {
    return gpu_.convolution_workspace(job);
  }
  void convolve(const ConvolutionJob& job) override { add_job(job, &Backend::convolve); }

 private:
  using Arrays = CommandList::Arrays;

  /// Appends a command whose kernel writes to the last `outputs` of `arrays`.
  template <class Launch>
  void add(const std::vector<std::int64_t>& settings, const std::vector<Array>& arrays,
           const Launch& launch, std::size_t outputs = 1) {
    list_.add(settings, arrays, outputs, [&gpu = gpu_, launch](Arrays a) { launch(gpu, a); });
    for (const Array& array : arrays) {
      if (array.defined() && array.storage().exposure() != Exposure::None)
        return array.keep_out_of_graphs();
    }
  }

  /// Appends a command that runs `kernel` on `job`. A job lists its own arguments: `arrays()`
  /// points to each array, with the `outputs()` that are written last, and `settings()` has the
  /// rest.
  template <class Job, class Kernel>
  void add_job(Job job, Kernel kernel) {
    const std::vector<std::int64_t> settings = job.settings();
    const std::size_t outputs = job.outputs();
    // The command must not hold the arrays itself, or the temporaries among them would stay alive.
    std::vector<Array> arrays;
    for (Array* array : job.arrays()) arrays.push_back(std::exchange(*array, {}));
    const auto launch = [job, kernel](Backend& gpu, Arrays with_memory) {
      Job filled = job;
      std::size_t i = 0;
      for (Array* array : filled.arrays()) *array = with_memory[i++];
      std::invoke(kernel, gpu, filled);
    };
    add(settings, arrays, launch, outputs);
  }

  CommandList& list_;
  Backend& gpu_;
  Stream& stream_;
};

}  // namespace

std::unique_ptr<Backend> make_deferring_backend(CommandList& list) {
  return std::make_unique<DeferringBackend>(list);
}

void DeferredStream::wait(const Event& event) {
  if (!event) return;
  if (!CommandList::is_collective(event)) {
    // The event marks work from before the step. The real stream can wait for it right now, because
    // the deferred kernels are all launched later.
    cuda_backend(device_.index()).compute_stream().wait(event);
  } else if (CommandList* list = GraphCapture::list_for(device_)) {
    list->join(event);
  }
}

bool DeferredStream::is_complete(const Event& event) {
  return !CommandList::is_collective(event) &&
         cuda_backend(device_.index()).compute_stream().is_complete(event);
}

void DeferredStream::synchronize() { cuda_backend(device_.index()).compute_stream().synchronize(); }

}  // namespace lockstep::detail
