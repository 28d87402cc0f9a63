// Copies drift: two replicas with no synchronisation
//
// Two replicas start from the same weights. They drift apart as soon as they see different data.

#include <algorithm>
#include <string>

#include "lesson.hpp"

using namespace lesson;

constexpr int kSteps = 200;
constexpr int kMeasureEvery = 25;

/// Returns the distance between the replicas, at the start and after every kMeasureEvery steps.
std::vector<double> train(const dist::ProcessGroup& world, bool split_the_data) {
  nn::Sequential model = make_model();
  optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  std::vector<double> distances{drift(model, world)};
  for (int step = 1; step <= kSteps; ++step) {
    const Batch batch = make_batch(16, step);
    optimizer.zero_grad();
    loss_on(split_the_data ? batch.share_of(world) : batch, model).backward();
    optimizer.step();
    if (step % kMeasureEvery == 0) distances.push_back(drift(model, world));
  }
  return distances;
}

int main() {
  dist::spawn(2, [](dist::ProcessGroup& world) {
    const std::vector<double> same = train(world, false);
    const std::vector<double> split = train(world, true);
    if (world.rank() != 0) return;

    std::printf("The distance between two replicas' weights.\n\n");
    std::printf("step   same data   half each\n");
    for (int row = 0; row < std::ssize(split); ++row) {
      const std::string bar(static_cast<std::size_t>(split[row] < 2 ? 25 * split[row] : 50), '#');
      std::printf("%4d %11.4f %11.4f  %s\n", row * kMeasureEvery, same[row], split[row],
                  bar.c_str());
    }
    std::printf("\n");
    claim(std::ranges::max(same) == 0, "on the same data they stay identical, and share no work");
    claim(split.front() == 0 && split[1] > kRounding,
          "on different data they start equal and part");
    claim(split.back() > 1.5 * split[1], "more training takes them further apart");
  });
  return exit_code;
}
