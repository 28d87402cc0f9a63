// Lockstep's side of the `ops` section of `./run bench`. It answers requests on stdin, as
// peers/torch_ops.py does, so that the two can take turns for each op.

#include <cmath>
#include <ctime>
#include <iostream>

#include "table.hpp"

using namespace lockstep;
using namespace bench;

namespace {

constexpr const char* kUsage = R"(Usage: op-bench [list]
`list` prints the names of the ops. Otherwise each line of stdin is a request:
  OP small|large contiguous|transposed|broadcast
The answer has three numbers for forward and three for backward: the seconds, a weighted sum of the
results, and the sum of their magnitudes. They are nan for an op that has no backward.
)";

/// Returns the CPU seconds for one call of `work`, in the fastest of five batches of at least 1 ms.
double least_seconds(const std::function<void()>& work) {
  const auto batch = [&](std::int64_t calls) {
    const auto start = std::clock();
    for (std::int64_t i = 0; i < calls; ++i) work();
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  std::int64_t calls = 1;
  while (batch(calls) < 1e-3) calls *= 2;
  double least = INFINITY;
  for (int i = 0; i < 5; ++i) least = std::min(least, batch(calls));
  return least / static_cast<double>(calls);
}

/// Returns fixed numbers between -1 and 1, in the given shape.
Tensor pattern(const Shape& shape, std::int64_t count) {
  static const Tensor all = (manual_seed(1), rand({1 << 22}) * 2 - 1);
  return all.slice(0, 0, count).view(shape);
}

void print_figures(double seconds, const std::vector<Tensor>& results) {
  double weighted = 0, magnitude = 0;
  for (const Tensor& result : results) {
    weighted += (result * pattern(result.shape(), result.numel())).sum().item();
    magnitude += result.to(DType::Float32).abs().sum().item();
  }
  std::printf("%.12f %.9g %.9g ", seconds, weighted, magnitude);
}

void measure(const Op& op, const Inputs& in) {
  in.target.copy_(in.probabilities);
  const Tensor result = op.run(in);
  const Tensor first_result = result.detach().clone();
  print_figures(least_seconds([&] { op.run(in); }), {first_result});
  if (!result.requires_grad()) return print_figures(NAN, {});

  const Tensor gradient = pattern(result.shape(), result.numel()).to(result.dtype());
  std::vector<Tensor> used = in.leaves;
  const auto backward = [&] {
    for (const Tensor& leaf : used) leaf.set_grad({});
    result.backward(gradient, {.retain_graph = true});
  };
  backward();
  std::erase_if(used, [](const Tensor& leaf) { return !leaf.grad().defined(); });
  const double seconds = least_seconds(backward);
  for (Tensor& leaf : used) leaf = leaf.grad();
  print_figures(seconds, used);
}

void serve() {
  const std::map<std::string, Order> orders{{"contiguous", Order::Contiguous},
                                            {"transposed", Order::Transposed},
                                            {"broadcast", Order::Broadcast}};
  std::map<std::pair<std::string, std::string>, Inputs> inputs;
  for (std::string name, size, order; std::cin >> name >> size >> order;) {
    const auto op = std::ranges::find(all_ops(), name, &Op::name);
    if (op == all_ops().end() || !orders.contains(order)) throw std::invalid_argument(kUsage);
    measure(*op,
            inputs.try_emplace({size, order}, size == "large", orders.at(order)).first->second);
    std::puts("");
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) {
    set_num_threads(1);
    serve();
    return 0;
  }
  if (std::string(argv[1]) != "list") throw std::invalid_argument(kUsage);
  for (const Op& op : all_ops()) std::puts(op.name);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
