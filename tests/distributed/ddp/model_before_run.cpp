// A program that makes its model before dist::run. The arguments are a scenario and a file's path.

#include <iostream>
#include <string>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

namespace {

void train(nn::Linear& net, const dist::ProcessGroup& world, bool drifts) {
  dist::DistributedDataParallel model(net, world);
  optim::SGD optimizer(net.parameters(), {.lr = 0.1});
  const Tensor all = tensor({1.0F, 2.0F, 3.0F, 10.0F}, {4, 1});
  const Tensor x = world.size() == 1 ? all : all.split(3)[world.rank()];
  model.backward(model(x).mean(), x.size(0));
  if (drifts) net.weight.grad() += world.rank();
  optimizer.step();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string scenario = argv[1];
  const std::string path = argv[2];
  nn::Linear net(zeros({1, 1}));
  nn::Linear teacher(ones({1, 1}));
  const int code = dist::run({.device = DeviceType::CPU}, [&](dist::ProcessGroup& world) {
    train(net, world, scenario == "drift");
    if (scenario == "save-inside" && world.rank() == 0)
      data::save_safetensors(path, net.state_dict());
  });
  try {
    if (scenario == "save-after") data::save_safetensors(path, net.state_dict());
    if (scenario == "evaluate-after") net(ones({1}));
    if (scenario == "save-inside") {
      net.load_state_dict(data::load_safetensors(path));
      std::cout << net(teacher(ones({1}))).item() << ' ' << teacher.state_dict().size();
    }
  } catch (const Error& error) {
    std::cerr << error.what();
    return 3;
  }
  return code;
}
