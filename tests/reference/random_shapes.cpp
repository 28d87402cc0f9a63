// Computes the cases that random_shapes.py has drawn, which also describes the two files.
//
// Usage: random-shapes CASES RESULTS cpu|cuda

#include <iostream>
#include <sstream>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

namespace {

/// Reads a case's settings, one word after another.
class Settings {
 public:
  explicit Settings(const std::string& text) : words_(text) {
    words_.exceptions(std::ios::failbit);
  }
  template <class T = std::int64_t>
  T next() {
    T value{};
    words_ >> value;
    return value;
  }
  Size2 pair() { return {next(), next()}; }

 private:
  std::istringstream words_;
};

/// `x` has four tensors, of which the last ones may be undefined. Unlike a function's arguments,
/// the values between braces are evaluated in order.
Tensor apply(const std::string& op, const std::vector<Tensor>& x, Settings& s) {
  if (op == "conv1d") return conv1d(x[0], x[1], x[2], {s.next(), s.next(), s.next(), s.next()});
  if (op == "conv2d") return conv2d(x[0], x[1], x[2], {s.pair(), s.pair(), s.pair(), s.next()});
  if (op == "conv_transpose2d")
    return conv_transpose2d(x[0], x[1], x[2], {s.pair(), s.pair(), s.pair(), s.next(), s.pair()});
  if (op == "attention") {
    AttentionOptions options{.attn_mask = x[3], .is_causal = s.next<bool>()};
    if (const auto scale = s.next<double>(); scale != 0) options.scale = scale;
    options.enable_gqa = s.next<bool>();
    return scaled_dot_product_attention(x[0], x[1], x[2], options);
  }
  const Size2 size = s.pair();
  if (op == "max_pool2d")
    return max_pool2d(x[0], size, {s.pair(), s.pair(), s.pair(), s.next<bool>()});
  if (op == "avg_pool2d")
    return avg_pool2d(x[0], size, {s.pair(), s.pair(), s.next<bool>(), s.next<bool>()});
  if (op == "adaptive_max_pool2d") return adaptive_max_pool2d(x[0], size);
  if (op == "adaptive_avg_pool2d") return adaptive_avg_pool2d(x[0], size);
  throw std::invalid_argument("unknown op " + op);
}

/// Returns the same values as they lie in memory in a real model: images channels-last, and the
/// heads of attention side by side.
Tensor rearranged(const std::string& op, const Tensor& x) {
  if (x.dim() < 3) return x;
  if (op == "attention") return x.transpose(-3, -2).contiguous().transpose(-3, -2);
  if (x.dim() == 3) return x.permute({0, 2, 1}).contiguous().permute({0, 2, 1});
  return x.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
}

void compute(const std::string& name, Settings settings, const StateDict& cases, Device device,
             StateDict& results) {
  const auto op = settings.next<std::string>();
  const auto is_rearranged = settings.next<bool>();
  const auto load = [&](const std::string& key) {
    if (!cases.contains(name + key)) return Tensor();
    const Tensor stored = cases.at(name + key).to(device);
    return (is_rearranged ? rearranged(op, stored) : stored).detach();
  };
  std::vector<Tensor> inputs;
  for (int i = 0; i < 4; ++i) {
    const Tensor& input = inputs.emplace_back(load("/input" + std::to_string(i)));
    if (input.defined() && is_floating_point(input.dtype())) input.requires_grad_();
  }
  const Tensor output = apply(op, inputs, settings);
  results.insert(name + "/output", output.detach());
  const Tensor seed = load("/seed");
  if (!seed.defined() || seed.shape() != output.shape()) return;
  output.backward(seed);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && inputs[i].grad().defined())
      results.insert(name + "/grad" + std::to_string(i), inputs[i].grad());
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: random-shapes CASES RESULTS cpu|cuda\n";
    return 2;
  }
  const Device device = std::string(argv[3]) == "cuda" ? Device::cuda(0) : Device::cpu();
  const StateDict cases = data::load_safetensors(argv[1]);
  StateDict results;
  data::Metadata errors;
  for (const auto& [name, settings] : data::load_safetensors_metadata(argv[1])) {
    std::cout << name << '\n' << std::flush;  // After a crash, the last line names the case.
    try {
      compute(name, Settings(settings), cases, device, results);
    } catch (const Error& error) {
      errors[name] = error.what();
    }
  }
  data::save_safetensors(argv[2], results, errors);
}
