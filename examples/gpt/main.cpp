// lockstep-gpt trains a GPT on a text, or fine-tunes GPT-2, and generates text. The model is in
// model.cpp, the loop in train.cpp, and the generation in sample.cpp.

#include <lockstep/lockstep.hpp>

#include "../common/program.hpp"
#include "model_folder.hpp"
#include "tokenizer_files.hpp"
#include "train.hpp"

namespace gpt {
namespace {

using namespace lockstep;

/// Returns the sizes of the model that the flags ask for.
Config config_for(const Flags& flags, const Tokenizer& tokenizer) {
  Config config = flags.model;
  if (flags.load.empty()) config.vocabulary = tokenizer.size();
  if (tokenizer.size() > config.vocabulary) {
    common::refuse(flags.load, "has a tokenizer of ", tokenizer.size(), " tokens, and a model of ",
                   config.vocabulary);
  }
  return config;
}

/// Makes a new model, or loads that of --load, on this rank's device.
Model make_model(const Flags& flags, const Config& config, const dist::ProcessGroup& world) {
  const auto read = [&] { return dist::HostData{load_weights(flags.load, config)}; };
  const dist::HostData loaded =
      flags.load.empty() ? dist::HostData{} : dist::load_once_per_host(world, flags.load, read);
  const bool is_sharded = flags.shard == common::Sharding::Full && !flags.data.empty();
  Model net = Model::empty(
      config, {.recompute = flags.recompute, .sharded_over = is_sharded ? &world : nullptr});
  common::prepare_rank(flags);
  if (flags.load.empty()) {
    net.reset_parameters();
  } else {
    net.load_state_dict(loaded.tensors);
  }
  net.to(world.device());
  return net;
}

void only_sample(const Flags& flags, const dist::ProcessGroup& world) {
  const Tokenizer tokenizer = load_tokenizer(flags.load);
  const Tokens prompt = tokenizer.encode(flags.prompt, "--prompt");
  Model net = make_model(flags, config_for(flags, tokenizer), world);
  print_sample(net, world.device(), tokenizer, prompt, flags.sample);
}

void train_and_sample(const Flags& flags, const dist::ProcessGroup& world) {
  const Corpus corpus = load_corpus(flags, world);
  const Tokens prompt = corpus.tokenizer.encode(flags.prompt, "--prompt");
  const Config config = config_for(flags, corpus.tokenizer);
  std::optional<StateDict> weights;
  {
    Model net = make_model(flags, config, world);
    if (flags.evaluate) return evaluate(flags, corpus, net, world);
    weights = train(flags, corpus, net, world);
  }
  if (!weights || flags.sample.tokens == 0) return;

  // The trained model may have been sharded, so rank 0 samples from a whole copy.
  Model whole = Model::empty(config);
  whole.load_state_dict(*weights);
  whole.to(world.device());
  manual_seed(flags.seed);
  common::write_output("", "\n");
  print_sample(whole, world.device(), corpus.tokenizer, prompt, flags.sample);
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) {
  using namespace gpt;
  return common::exit_code_of(kProgram, [&] {
    const std::optional<Flags> flags = parse_flags(argc, argv);
    if (!flags) return 0;
    return lockstep::dist::run(flags->run, [&](const lockstep::dist::ProcessGroup& world) {
      if (flags->data.empty()) {
        only_sample(*flags, world);
      } else {
        train_and_sample(*flags, world);
      }
    });
  });
}
