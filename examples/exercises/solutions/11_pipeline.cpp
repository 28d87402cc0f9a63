// The solution of exercise 11: a 1F1B pipeline

#include <deque>

#include "exercise.hpp"

using namespace course;

/// Runs the forward and backward passes of one step on this rank's stage, with the
/// one-forward-one-backward schedule. Rank 0 is the first stage. Afterwards, the stage's parameters
/// have the gradient of the mean of the micro-batches' losses.
void run_1f1b(const Stage& stage, const ProcessGroup& world) {
  const int rank = world.rank(), later_stages = world.size() - 1 - rank;
  const bool is_first = rank == 0, is_last = later_stages == 0;
  // The input and the output of each micro-batch that has not had its backward pass yet.
  std::deque<std::pair<Tensor, Tensor>> in_flight;
  std::vector<Work> sends;

  const auto receive = [&](int source) {
    Tensor arrived = empty(stage.shape);
    world.recv(arrived, source);
    return arrived;
  };
  const auto forward = [&](int i) {
    const Tensor input = is_first ? stage.input(i) : receive(rank - 1).requires_grad_();
    Tensor output = stage.forward(input);
    if (is_last) output = stage.loss(output, i) / stage.micro_batches;
    if (!is_last) sends.push_back(world.send_async(output, rank + 1));
    in_flight.emplace_back(input, output);
  };
  const auto backward = [&] {
    const auto [input, output] = in_flight.front();
    in_flight.pop_front();
    output.backward(is_last ? Tensor() : receive(rank + 1));
    if (!is_first) sends.push_back(world.send_async(input.grad(), rank - 1));
  };

  const int warm_up = std::min(later_stages, stage.micro_batches);
  for (int i = 0; i < warm_up; ++i) forward(i);
  for (int i = warm_up; i < stage.micro_batches; ++i) {
    forward(i);
    backward();
  }
  while (!in_flight.empty()) backward();
  for (const Work& sending : sends) sending.wait();
}

int main(int argc, char** argv) { return run_checks(checks::pipeline(run_1f1b), argc, argv); }
