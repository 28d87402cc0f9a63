#include "program.hpp"

#include "../common/program.hpp"
#include "model_file.hpp"
#include "predict.hpp"
#include "saved_settings.hpp"

namespace mlp {
namespace {

using namespace lockstep;

int run(const Flags& flags, const RankMain& rank_main) {
  if (!flags.predict.empty()) {
    return dist::run(
        {.ranks = 1, .device = flags.run.device, .threads = flags.run.threads},
        [&](dist::ProcessGroup& world) { predict(flags, load_spec(flags.load), world.device()); });
  }
  const DataSource source = find_data(flags);
  return dist::run(flags.run, [&](dist::ProcessGroup& world) {
    const Flags resumed = with_checkpoint(flags, world);
    std::optional<ModelSpec> stored;
    if (!flags.load.empty()) stored = load_spec(flags.load);
    const Data data = load_data(source, resumed, stored ? &*stored : nullptr);
    common::prepare_rank(flags);
    rank_main(resumed, data, world);
  });
}

}  // namespace

int run_program(Program program, int argc, const char* const* argv, const RankMain& rank_main) {
  return common::exit_code_of(name_of(program), [&] {
    const std::optional<Flags> flags = parse_flags(program, argc, argv);
    return flags ? run(*flags, rank_main) : 0;
  });
}

}  // namespace mlp
