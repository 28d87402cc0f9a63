// The manual fix: backward, all-reduce, divide, step
//
// Runs those four stages in several orders, and compares each with one rank on the whole batch.

#include <string>

#include "lesson.hpp"

using namespace lesson;

enum Stage : std::uint8_t { Backward, AllReduce, Divide, Step };
using Recipe = std::vector<Stage>;

nn::Sequential train(const Recipe& recipe, const dist::ProcessGroup& world) {
  nn::Sequential model = make_model();
  optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  for (int step = 0; step < 10; ++step) {
    const Batch batch = make_batch(64, step).share_of(world);
    // zero_grad() would leave the gradients undefined. Zeros let a stage run before backward.
    for (const Tensor& p : model.parameters()) p.set_grad(zeros_like(p));
    for (const Stage stage : recipe) {
      switch (stage) {
        case Backward: loss_on(batch, model).backward(); break;
        case AllReduce:
          for (const Tensor& p : model.parameters()) world.all_reduce(p.grad());
          break;
        case Divide:
          for (const Tensor& p : model.parameters()) p.grad() /= world.size();
          break;
        case Step: optimizer.step(); break;
      }
    }
  }
  return model;
}

int main() {
  Tensor one_big_batch;
  dist::spawn(1, [&](dist::ProcessGroup& alone) {
    one_big_batch = pack(train({Backward, Step}, alone).parameters());
  });

  dist::spawn(4, [&](dist::ProcessGroup& world) {
    struct Outcome {
      bool identical, right;
    };
    const auto attempt = [&](const Recipe& recipe) {
      const nn::Sequential model = train(recipe, world);
      const double apart = drift(model, world);
      const double error = distance(pack(model.parameters()), one_big_batch);
      const char* names[] = {"backward ", "all-reduce ", "divide ", "step "};
      std::string order;
      for (const Stage stage : recipe) order += names[stage];
      if (world.rank() == 0) std::printf("%-33s %13.2g %20.2g\n", order.c_str(), apart, error);
      return Outcome{apart == 0, error < kRounding};
    };

    if (world.rank() == 0) {
      std::printf("The distance between weights, after training on %d ranks.\n\n", world.size());
      std::printf("%-33s %13s %20s\n", "order", "between ranks", "from one big batch");
    }
    const Outcome fix = attempt({Backward, AllReduce, Divide, Step});
    const Outcome divide_first = attempt({Backward, Divide, AllReduce, Step});
    const Outcome no_divide = attempt({Backward, AllReduce, Step});
    const Outcome too_late = attempt({Backward, Step, AllReduce, Divide});
    const Outcome too_early = attempt({AllReduce, Divide, Backward, Step});
    if (world.rank() != 0) return;

    std::printf("\n");
    claim(fix.identical && fix.right, "the fix keeps the replicas identical, and is one big batch");
    claim(divide_first.identical && divide_first.right, "dividing first is as good");
    claim(no_divide.identical && !no_divide.right, "with no division they agree, and are wrong");
    claim(!too_late.identical && !too_early.identical,
          "an all-reduce that is not between backward and step lets them drift");
  });
  return exit_code;
}
