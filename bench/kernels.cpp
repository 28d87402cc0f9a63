// Times every kind of kernel through the public API, on random data of ROWS x 768 elements. Each
// output line holds a name, the least number of bytes that the work must read and write, and the
// time in seconds.
//
//     kernel-bench cpu|cuda ROWS

#include <cmath>

#include <lockstep/lockstep.hpp>

#include "timing.hpp"

using namespace lockstep;

namespace {

constexpr std::int64_t kWidth = 768;

class KernelTimer {
 public:
  KernelTimer(Device device, std::int64_t rows) : device_(device), rows_(rows) {}

  /// Times `work` and prints its line. `bytes` is the memory traffic for each element.
  template <class Work>
  void time(const char* name, int bytes, const Work& work) const {
    const double seconds = bench::seconds_for(work, [this](bool flag) {
      synchronize(device_);
      return flag;
    });
    std::printf("%s\t%ld\t%.12f\n", name, bytes * rows_ * kWidth, seconds);
    std::fflush(stdout);
  }

  /// Times only the backward pass from `output`, including the store of the gradient of `input`.
  void time_backward(const char* name, int bytes, const Tensor& output, const Tensor& input) const {
    const Tensor gradient = output.detach() + 1;  // It has the output's order in memory.
    time(name, bytes, [&] {
      input.set_grad({});
      output.backward(gradient, {.retain_graph = true});
    });
  }

 private:
  Device device_;
  std::int64_t rows_;
};

void time_elementwise(const KernelTimer& timer, const Tensor& x) {
  const Tensor y = x + 1;
  const Tensor out = zeros_like(x);
  const Tensor row = x[0].clone();
  const Tensor half = x.to(DType::BFloat16);
  const Tensor other_half = y.to(DType::BFloat16);
  const Tensor half_row = row.to(DType::BFloat16);
  timer.time("copy", 8, [&] { out.copy_(x); });
  timer.time("fill", 4, [&] { out.fill_(1); });
  timer.time("arange", 8, [&] { arange(x.numel(), {.device = x.device()}); });
  timer.time("transposing copy", 8, [&] { x.transpose(0, 1).contiguous(); });
  timer.time("cast to bfloat16", 6, [&] { x.to(DType::BFloat16); });
  timer.time("add", 12, [&] { x + y; });
  timer.time("add a row", 8, [&] { x + row; });
  timer.time("gelu", 8, [&] { gelu(x); });
  timer.time("dropout", 8, [&] { dropout(x, 0.1); });
  timer.time("bfloat16 add", 6, [&] { half + other_half; });
  timer.time("bfloat16 add a row", 4, [&] { half + half_row; });
  timer.time("bfloat16 divide", 6, [&] { half / other_half; });
}

void time_rows(const KernelTimer& timer, const Tensor& x) {
  const Tensor half = x.to(DType::BFloat16);
  const Tensor labels = randint(0, kWidth, {x.size(0)}, {.device = x.device()});
  const Tensor logits = half.clone().requires_grad_();
  nn::LayerNorm norm(kWidth);
  norm.to(x.device());
  timer.time("sum of all", 4, [&] { x.sum(); });
  timer.time("sum of each column, as for a bias", 4, [&] { x.sum(0); });
  timer.time("the same in bfloat16", 2, [&] { half.sum(0); });
  timer.time("argmax of each row", 4, [&] { x.argmax(1); });
  timer.time("softmax", 8, [&] { softmax(x, 1); });
  timer.time("layer norm", 8, [&] { norm(x); });
  timer.time("bfloat16 cross-entropy, forward and backward", 6, [&] {
    logits.set_grad({});
    cross_entropy(logits, labels).backward();
  });
}

void time_indexing(const KernelTimer& timer, const Tensor& x) {
  const Tensor table = x.clone().requires_grad_();
  const Tensor rows = randint(0, x.size(0), {x.size(0)}, {.device = x.device()});
  const Tensor columns = randint(0, kWidth, {1, kWidth}, {.device = x.device()}).expand(x.shape());
  timer.time("gather", 8, [&] { x.gather(1, columns); });
  timer.time("embedding", 8, [&] { embedding(rows, x); });
  timer.time_backward("embedding backward", 8, embedding(rows, table), table);
}

void time_optimizers(const KernelTimer& timer, const Tensor& x) {
  const Tensor parameter = x.clone().requires_grad_();
  parameter.set_grad(x * 0.01);
  optim::SGD sgd({parameter}, {.lr = 1e-3, .momentum = 0.9});
  optim::AdamW adamw({parameter});
  timer.time("SGD with momentum", 20, [&] { sgd.step(); });
  timer.time("AdamW", 28, [&] { adamw.step(); });
}

/// Times batch norm on channels-last images. It needs one pass for the statistics, and another
/// that writes the result.
void time_batch_norm(const KernelTimer& timer, const Tensor& x) {
  constexpr std::int64_t kChannels = 64;
  const Tensor pixels =
      x.to(DType::BFloat16).view({x.size(0), 3, 4, kChannels}).detach().requires_grad_();
  const Tensor images = pixels.permute({0, 3, 1, 2});
  nn::BatchNorm2d norm(kChannels);
  norm.to(x.device());
  timer.time("bfloat16 batch norm", 6, [&] { norm(images); });
  timer.time_backward("bfloat16 batch norm backward", 10, norm(images), pixels);
}

/// Times max pooling of channels-last images, with the window and stride that ResNet has.
void time_pooling(const KernelTimer& timer, const Tensor& x) {
  constexpr std::int64_t kChannels = 64, kColumns = 4 * kWidth / kChannels;
  const std::int64_t rows = std::min<std::int64_t>(64, x.size(0) / 4);
  const Tensor pixels = x.view({-1, rows, kColumns, kChannels}).detach().requires_grad_();
  const auto pool = [&] {
    return max_pool2d(pixels.permute({0, 3, 1, 2}), 3, {.stride = 2, .padding = 1});
  };
  timer.time("max pooling", 5, pool);
  timer.time_backward("max pooling backward", 5, pool(), pixels);
}

/// Times attention with the heads and context length of GPT-2. Arithmetic limits it, not memory.
void time_attention(const KernelTimer& timer, const Tensor& x) {
  constexpr std::int64_t kHeads = 12;
  const std::int64_t length = std::min<std::int64_t>(1024, x.size(0));
  const Tensor queries = x.to(DType::BFloat16).view({-1, kHeads, length, kWidth / kHeads}).detach();
  const Tensor keys = queries.clone().requires_grad_();
  const Tensor values = queries.clone();
  const auto attend = [&] {
    return scaled_dot_product_attention(queries, keys, values, {.is_causal = true});
  };
  timer.time("bfloat16 causal attention", 8, attend);
  timer.time_backward("bfloat16 causal attention backward, to the keys", 10, attend(), keys);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("Usage: kernel-bench cpu|cuda ROWS\n", stderr);
    return 2;
  }
  const Device device(argv[1]);
  return dist::run({.ranks = 1, .device = device.type()}, [&](dist::ProcessGroup& world) {
    const std::int64_t rows = bench::numbers(argc, argv, 2)[0];
    const KernelTimer timer(world.device(), rows);
    const Tensor x = rand({rows, kWidth}, {.device = world.device()});
    for (const auto family : {time_elementwise, time_rows, time_indexing, time_optimizers,
                              time_batch_norm, time_pooling, time_attention}) {
      family(timer, x);
      empty_cache(world.device());
    }
  });
}
