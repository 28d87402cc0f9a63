#include "saved_settings.hpp"

#include <nlohmann/json.hpp>

#include <lockstep/lockstep.hpp>

#include "../common/outputs.hpp"
#include "model_file.hpp"

namespace mlp {
namespace {

using namespace lockstep;

constexpr const char* kDescriptionFact = "the model's description";

/// Returns the facts of the newest checkpoint whose header can be read, or none.
data::Metadata read_facts(const std::string& folder) {
  constexpr std::string_view kPrefix = "fact/";
  for (const std::string& file : common::checkpoint_files(folder)) {
    data::Metadata facts;
    try {
      for (const auto& [key, value] : data::load_safetensors_metadata(file)) {
        if (key.starts_with(kPrefix)) facts[key.substr(kPrefix.size())] = value;
      }
      if (facts.contains(kDescriptionFact)) spec_from_json(facts[kDescriptionFact]);
    } catch (const std::exception&) {
      continue;  // `Checkpoint::restore` reports a damaged file.
    }
    if (!facts.empty()) return facts;
  }
  return {};
}

data::Metadata broadcast_facts(const data::Metadata& facts, const dist::ProcessGroup& world) {
  const std::vector<std::uint8_t> own = nlohmann::json::to_cbor(facts);
  const auto size =
      static_cast<std::int64_t>(world.sum(world.rank() == 0 ? static_cast<double>(own.size()) : 0));
  const Tensor bytes = world.rank() == 0 ? tensor(own) : zeros({size}, {.dtype = DType::UInt8});
  world.broadcast(bytes);
  return nlohmann::json::from_cbor(bytes.to_vector<std::uint8_t>()).get<data::Metadata>();
}

}  // namespace

void store_settings(dist::Checkpoint& checkpoint, common::ChangeableSettings& settings,
                    const Flags& flags, ModelSpec spec) {
  if (flags.resumes_version_1) return;
  settings.add("--hidden", hidden_as_flag(spec.hidden));
  settings.add("--epochs", flags.auto_epochs ? "auto" : concat(flags.epochs));
  settings.add("--patience", concat(flags.patience));
  settings.add("--weight-decay", concat(flags.decay()));
  // The best validation loss so far would mean nothing if any of these changed.
  checkpoint.require_same("--validation", concat(flags.validation));
  checkpoint.require_same("--class-weight", flags.balanced ? "balanced" : "none");
  checkpoint.require_same("--label-smoothing", concat(flags.label_smoothing));
  spec.dropout = 0;  // --dropout is a setting of its own, which may change.
  checkpoint.mention_changes(kDescriptionFact, to_json(spec));
}

Flags with_checkpoint(Flags flags, const dist::ProcessGroup& world) {
  if (flags.checkpoint.empty()) return flags;
  flags.saved =
      broadcast_facts(world.rank() == 0 ? read_facts(flags.checkpoint) : data::Metadata(), world);
  flags.resumes_version_1 = !flags.saved.empty() && !flags.saved.contains(kDescriptionFact);
  flags.table.resumes_version_1 = flags.resumes_version_1;
  return flags;
}

void take_saved_settings(Flags& flags) {
  using Text = const std::string&;
  const auto take = [&](const char* flag, const auto& set) {
    const auto saved = flags.saved.find(flag);
    if (saved != flags.saved.end() && flags.given.insert(flag).second) set(saved->second);
  };
  const auto take_number = [&]<class Number>(const char* flag, Number& setting) {
    take(flag, [&](Text text) {
      setting = common::parse_number<Number>(flag, text, 0, common::kMaxCount);
    });
  };
  if (!flags.given.contains("--momentum"))
    take("--optimizer", [&](Text name) { flags.adamw = name == "adamw"; });
  take("--hidden", [&](Text text) { flags.hidden = parse_widths(text); });
  take("--epochs", [&](Text text) { common::set_epochs(flags, text); });
  take("--schedule", [&](Text text) { flags.cosine_schedule = text != "constant"; });
  take("--class-weight", [&](Text text) { flags.balanced = text == "balanced"; });
  take("--weight-decay", [&](Text text) {
    flags.weight_decay = common::parse_number("--weight-decay", text, 0.0, 1e6);
  });
  take_number("--lr", flags.adamw ? flags.adamw_lr : flags.sgd_lr);
  take_number("--momentum", flags.momentum);
  take_number("--dropout", flags.dropout);
  take_number("--label-smoothing", flags.label_smoothing);
  take_number("--batch-size", flags.batch_size);
  // A saved 0 means that the setting was not in use. It stays open, in case --epochs is now auto.
  const auto is_zero = [&](const char* flag) {
    return flags.saved.contains(flag) && flags.saved.at(flag) == "0";
  };
  if (!is_zero("--validation")) take_number("--validation", flags.validation);
  if (!is_zero("--patience")) take_number("--patience", flags.patience);
}

Features saved_features(const Flags& flags, const std::string& fingerprint) {
  const auto& saved = flags.saved;
  if (!saved.contains(kDescriptionFact) || !saved.contains(kDataFact) ||
      saved.at(kDataFact) != fingerprint)
    return {};
  return spec_from_json(saved.at(kDescriptionFact)).features;
}

}  // namespace mlp
