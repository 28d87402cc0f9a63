// Data parallelism by hand: backward, add up the ranks' gradients, divide, step.
// Run it alone, or with LOCKSTEP_RANKS=4. Every rank prints the same weights.

#include <iostream>
#include <sstream>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

int main() {
  return dist::run([](dist::ProcessGroup& world) {
    manual_seed(0);  // All ranks use the same seed, so they start from the same weights.
    nn::Linear model(3, 1);
    model.to(world.device());
    optim::SGD opt(model.parameters(), {.lr = 0.01});

    Tensor input = (randn({3}) + world.rank()).to(world.device());
    Tensor loss = model(input).mean();
    opt.zero_grad();
    loss.backward();
    for (Tensor& param : model.parameters()) {
      world.all_reduce(param.grad(), dist::ReduceOp::Sum);
      param.grad() /= world.size();
    }
    opt.step();

    std::ostringstream line;  // Print the line in one write, so that the ranks' lines do not mix.
    line << "rank " << world.rank() << " of " << world.size() << ": weights";
    for (const float weight : model.weight.to_vector<float>()) line << ' ' << weight;
    line << '\n';
    std::cout << line.str();
  });
}
