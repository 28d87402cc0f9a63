// Trains a character-level transformer on a text file with data parallelism, and then prints a
// sample of the text that it generates.
//
//     LOCKSTEP_RANKS=2 char-transformer FILE [STEPS [DROPOUT]]

#include <cstdio>

#include "model.hpp"
#include "text.hpp"

namespace transformer {
namespace {

void train(Model& net, const Text& text, std::int64_t steps, const dist::ProcessGroup& world) {
  dist::DistributedDataParallel model(net, world);
  optim::AdamW optimizer(net.parameters(), {.lr = 3e-3});
  optim::CosineAnnealingLR schedule(optimizer, steps, {.warmup_steps = steps / 20});
  const data::DataLoader loader(text,
                                data::DistributedSampler(text.size(), world.size(), world.rank()),
                                {.global_batch_size = 32, .device = world.device()});
  dist::StepGraph step(world, [&](const Tensor& x, const Tensor& y) {
    optimizer.zero_grad();
    Tensor loss = cross_entropy(model(x).flatten(0, 1), y.flatten());
    model.backward(loss, y.numel());
    optim::clip_grad_norm_(net.parameters(), 1.0);
    optimizer.step();
    return loss;
  });

  dist::Mean loss;
  for (std::int64_t epoch = 0, taken = 0; true; ++epoch) {
    for (const auto& [x, y] : loader.epoch(epoch)) {
      loss.add(step(x, y), y.numel());
      schedule.step();
      ++taken;
      if (taken <= 10 || taken % 100 == 0 || taken == steps) {
        const double mean = loss.compute(world);
        if (world.rank() == 0) std::printf("step %ld  loss %.6f\n", taken, mean);
        std::fflush(stdout);
        loss.reset();
      }
      if (taken == steps) return;
    }
  }
}

/// Generates 200 characters, one at a time, to follow the first window of the text.
std::string generate(Model& net, const Text& text, Device device) {
  const NoGradGuard no_grad;
  net.eval();
  std::string written;
  Tensor window = text.get(0)[0].to(device);
  for (int i = 0; i < 200; ++i) {
    // Adding Gumbel noise to the logits and taking the largest samples from their softmax.
    const Tensor logits = net(window.unsqueeze(0))[0][-1];
    const Tensor next = argmax(logits - log(-log(rand(logits.shape(), {.device = device}))));
    window = cat({window.slice(0, 1), next.unsqueeze(0)});
    const std::string& character = text.alphabet()[next.to_vector<std::size_t>()[0]];
    // Control characters are replaced, since they could send commands to the terminal.
    const bool is_control = std::iscntrl(static_cast<unsigned char>(character[0])) != 0 ||
                            (character >= "\xc2\x80" && character < "\xc2\xa0");
    written += is_control && character != "\n" ? " " : character;
  }
  return written;
}

template <class T>
bool read_number(const char* text, T& value) {
  std::istringstream stream(text);
  return stream >> value && stream.eof();
}

}  // namespace
}  // namespace transformer

int main(int argc, char** argv) {
  using namespace transformer;
  std::int64_t steps = 1000;
  double dropout = 0.1;
  if (argc < 2 || argc > 4 || argv[1][0] == '-' || (argc > 2 && !read_number(argv[2], steps)) ||
      (argc > 3 && !read_number(argv[3], dropout)) || steps < 1) {
    std::fputs("Usage: char-transformer FILE [STEPS [DROPOUT]]    (1000 steps, dropout 0.1)\n",
               stderr);
    return 2;
  }
  return dist::run([&](dist::ProcessGroup& world) {
    const Text text(argv[1]);
    manual_seed(0);
    Model net(std::ssize(text.alphabet()), dropout);
    net.to(world.device());
    train(net, text, steps, world);
    if (world.rank() == 0) std::printf("\n%s\n", generate(net, text, world.device()).c_str());
  });
}
