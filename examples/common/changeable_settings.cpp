#include "changeable_settings.hpp"

#include <lockstep/core/error.hpp>
#include <lockstep/data/safetensors.hpp>

#include "outputs.hpp"

namespace common {
namespace {

/// Returns the metadata of the newest checkpoint whose header is not damaged.
lockstep::data::Metadata checkpoint_metadata(const std::string& folder) {
  const std::vector<std::string> files = checkpoint_files(folder);
  try {
    return lockstep::data::load_safetensors_metadata(files[0]);
  } catch (const lockstep::Error&) {
    return lockstep::data::load_safetensors_metadata(files[1]);
  }
}

}  // namespace

void ChangeableSettings::add(const std::string& name, const std::string& value) {
  checkpoint_.mention_changes(name, value);
  values_[name] = value;
}

void ChangeableSettings::require_unchanged(const Flags& flags,
                                           lockstep::data::LoaderPosition restored) const {
  const auto refuse_change = [&](const auto&... change) {
    refuse(flags.checkpoint,
           "holds a run with no steps left, which does not fit the flags: ", change...,
           "; give another --checkpoint to train again");
  };
  const std::int64_t epochs_begun = restored.epoch + (restored.samples > 0 ? 1 : 0);
  if (epochs_begun > flags.epochs)
    refuse_change("it has reached epoch ", epochs_begun, ", and --epochs is ", flags.epochs);
  const lockstep::data::Metadata saved = checkpoint_metadata(flags.checkpoint);
  for (const auto& [name, value] : values_) {
    // A checkpoint lacks the settings that its release did not have.
    const auto fact = saved.find("fact/" + name);
    if (fact != saved.end() && fact->second != value)
      refuse_change(name, " was ", in_quotes(fact->second), " and is now ", in_quotes(value));
  }
}

}  // namespace common
