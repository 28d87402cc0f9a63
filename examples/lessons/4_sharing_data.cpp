// Sharing the data: slices, padding, and the mean of means
//
// Ten samples do not divide evenly among four ranks. Each way of handling that has a drawback.

#include <algorithm>
#include <cmath>

#include "lesson.hpp"

using namespace lesson;

constexpr int kSamples = 10;
constexpr int kRanks = 4;

/// Prints every rank's slice, and returns how often each sample is seen.
std::vector<int> deal(const char* title, data::Remainder remainder, int epoch) {
  std::vector<int> seen(kSamples);
  std::printf("%-6s epoch %d ", title, epoch);
  for (int rank = 0; rank < kRanks; ++rank) {
    const data::DistributedSampler sampler(kSamples, kRanks, rank, {.remainder = remainder});
    std::printf("  rank %d:", rank);
    for (const std::int64_t index : sampler.indices(epoch)) {
      std::printf(" %d", static_cast<int>(index));
      ++seen[index];
    }
  }
  std::printf("\n");
  return seen;
}

void compare_means(dist::ProcessGroup& world) {
  nn::Sequential net = make_model();
  const Batch all = make_batch(kSamples, 0);
  const Tensor true_loss = loss_on(all, net);
  true_loss.backward();
  const Tensor true_gradient = pack(gradients_of(net.parameters()));

  const data::DistributedSampler sampler(kSamples, world.size(), world.rank());
  const Tensor rows = tensor(sampler.indices(0));
  const Batch mine{all.x.index_select(0, rows), all.y.index_select(0, rows)};
  const double count = static_cast<double>(rows.numel());

  const double my_mean = loss_on(mine, net).item();
  const double mean_of_means = world.sum(my_mean) / world.size();
  const double weighted_mean = world.sum(my_mean * count) / world.sum(count);

  // A gradient is a mean over rows too, so it needs the same weighting.
  dist::DistributedDataParallel model(net, world);
  net.zero_grad();
  loss_on(mine, model).backward();
  const double plain_error = distance(pack(gradients_of(net.parameters())), true_gradient);
  net.zero_grad();
  model.backward(loss_on(mine, model), count);
  const double weighted_error = distance(pack(gradients_of(net.parameters())), true_gradient);
  if (world.rank() != 0) return;

  std::printf("\n                        loss   error of the gradient\n");
  std::printf("one rank          %10.6f\n", true_loss.item());
  std::printf("mean of means     %10.6f   %.2g\n", mean_of_means, plain_error);
  std::printf("weighted by count %10.6f   %.2g\n\n", weighted_mean, weighted_error);
  claim(std::abs(mean_of_means - true_loss.item()) > kRounding && plain_error > kRounding,
        "on uneven slices, a mean of means gives the wrong loss and gradient");
  claim(std::abs(weighted_mean - true_loss.item()) < kRounding && weighted_error < kRounding,
        "weighing each rank by its count gives one rank's loss and gradient");
}

int main() {
  using enum data::Remainder;
  const std::vector<int> padded = deal("Pad", Pad, 0);
  const std::vector<int> dropped = deal("Drop", Drop, 0);
  const std::vector<int> uneven = deal("Uneven", Uneven, 0);
  const std::vector<int> next_epoch = deal("Uneven", Uneven, 1);

  std::printf("\n");
  claim(std::ranges::min(padded) == 1 && std::ranges::max(padded) > 1,
        "Pad repeats samples, and loses none");
  claim(std::ranges::min(dropped) == 0 && std::ranges::max(dropped) == 1,
        "Drop loses samples, and repeats none");
  claim(std::ranges::count(uneven, 1) == kSamples && next_epoch == uneven,
        "Uneven visits each sample once an epoch");

  dist::spawn(kRanks, compare_means);
  return exit_code;
}
