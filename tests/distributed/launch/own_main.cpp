// A program that keeps its own main, and joins jobs with dist::init. Usage: own-main SCENARIO

#include <iostream>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

namespace {

void add_ranks(const std::string& scenario) {
  const dist::Job job = dist::init();
  const dist::ProcessGroup& world = job.world();
  if (scenario == "nested") static_cast<void>(dist::init());
  if (scenario == "throw" && world.rank() == 1) throw std::runtime_error("the solver diverged");
  if (scenario == "leave" && world.rank() == 1) return;
  std::cout << "sum " + std::to_string(static_cast<int>(world.sum(world.rank() + 1))) + "\n";
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::string scenario = argv[1];
  if (scenario == "static") {
    static const dist::Job job = dist::init();
    static nn::Linear net(2, 1);
    static dist::DistributedDataParallel model(net, job.world());
    model.backward(model(ones({1, 2})).mean(), 1);
    return 0;
  }
  add_ranks(scenario);
  if (scenario == "twice") add_ranks(scenario);
  std::cout << "after\n";
} catch (const std::exception& error) {
  std::cerr << std::string("caught: ") + error.what() + "\n";
  return 3;
}
