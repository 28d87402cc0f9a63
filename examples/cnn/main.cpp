// lockstep-cnn trains a convolutional network on pictures, or fine-tunes ResNet-18, and classifies
// new pictures. The models are in model.cpp, the data in data.cpp, and the loop in train.cpp.

#include <lockstep/distributed/run.hpp>

#include "../common/program.hpp"
#include "predict.hpp"
#include "scores.hpp"
#include "train.hpp"

namespace cnn {
namespace {

void run_on_rank(const Flags& flags, const lockstep::dist::ProcessGroup& world) {
  if (!flags.predict.empty()) return predict(flags, world.device());

  const Data data = load_data(flags, world);
  const auto* sharded_over = flags.shard == common::Sharding::Full ? &world : nullptr;
  common::prepare_rank(flags);
  const std::unique_ptr<lockstep::nn::Layer> net =
      flags.load.empty()
          ? make_model(data.spec.config, sharded_over)
          : load_model(flags.load, data.spec.config, data.needs_new_head, sharded_over);
  net->to(world.device());
  if (flags.evaluate) {
    common::report_evaluation(describe(data, *net), score(flags, data, *net, world), world);
  } else {
    train(flags, data, *net, world);
  }
}

}  // namespace
}  // namespace cnn

int main(int argc, char** argv) {
  return common::exit_code_of(cnn::kProgram, [&] {
    const std::optional<cnn::Flags> flags = cnn::parse_flags(argc, argv);
    if (!flags) return 0;
    return lockstep::dist::run(flags->run, [&](const lockstep::dist::ProcessGroup& world) {
      cnn::run_on_rank(*flags, world);
    });
  });
}
