#include "program.hpp"

#include "../common/privacy.hpp"
#include "../common/program.hpp"
#include "model_file.hpp"
#include "predict.hpp"
#include "saved_settings.hpp"
#include "shared_data.hpp"

namespace mlp {
namespace {

using namespace lockstep;

/// Leaves the folders out of what `data` says about its files, because a report gets passed on.
void remove_folder_names(Data& data, const DataSource& source, const Flags& flags) {
  if (source.kind == DataKind::Images)
    data.description = flags.data.empty() ? "Fashion-MNIST" : "IDX images";
  const std::vector<std::string> paths{source.path, flags.test_data, flags.load};
  data.description = common::without_folders(data.description, paths);
  for (std::string& note : data.notes) note = common::without_folders(note, paths);
}

int run(const Flags& flags, const std::string& command_line, const RankMain& rank_main) {
  if (!flags.predict.empty()) {
    return dist::run(
        {.ranks = 1, .device = flags.run.device, .threads = flags.run.threads},
        [&](dist::ProcessGroup& world) { predict(flags, load_spec(flags.load), world.device()); });
  }
  if (!flags.load.empty() && !flags.save.empty() && flags.data.empty()) {
    throw std::runtime_error(
        "--load with --save needs --data, to say what the model should go on training with");
  }
  const DataSource source = find_data(flags);
  return dist::run(flags.run, [&](dist::ProcessGroup& world) {
    const Flags resumed = with_checkpoint(flags, world);
    Data data = load_shared_data(source, resumed, command_line, world);
    if (!flags.report.empty()) remove_folder_names(data, source, flags);
    common::prepare_rank(flags);
    rank_main(resumed, data, world);
  });
}

}  // namespace

int run_program(Program program, int argc, const char* const* argv, const RankMain& rank_main) {
  return common::exit_code_of(name_of(program), [&] {
    const std::optional<Flags> flags = parse_flags(program, argc, argv);
    return flags ? run(*flags, common::joined({argv, argv + argc}, "\n"), rank_main) : 0;
  });
}

}  // namespace mlp
