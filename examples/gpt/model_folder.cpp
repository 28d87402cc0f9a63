#include "model_folder.hpp"

#include <filesystem>

#include <unistd.h>

#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/safetensors.hpp>
#include <lockstep/data/write_file.hpp>

#include "../common/command_line.hpp"
#include "../common/file_checks.hpp"
#include "json_file.hpp"
#include "tokenizer_files.hpp"

namespace gpt {
namespace {

using namespace lockstep;
namespace fs = std::filesystem;

constexpr std::string_view kBodyPrefix = "transformer.";
constexpr const char* kOwnMark = "lockstep-gpt";

/// Hugging Face stores a block's matrices as [in, out], and `nn::Linear` has them as [out, in].
Tensor swap_layout(const std::string& name, const Tensor& tensor) {
  return name.starts_with("h.") && tensor.dim() == 2 ? tensor.transpose(0, 1) : tensor;
}

Config read_config(const std::string& path, const Json& file) {
  require_setting(path, file, "model_type", {"gpt2"});
  require_setting(path, file, "activation_function",
                  {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  for (const char* key : {"scale_attn_weights", "tie_word_embeddings"})
    require_setting(path, file, key, {true});
  for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention"})
    require_setting(path, file, key, {false});

  // A setting that is left out keeps its default, which is also Hugging Face's.
  const auto read = [&]<class T>(const char* key, T& target, T least, T most) {
    if (!file.contains(key) || file[key].is_null()) return;
    target = common::parse_number(common::concat(common::in_quotes(path), ", ", key),
                                  file[key].is_number() ? file[key].dump() : file[key].type_name(),
                                  least, most);
  };
  const auto read_count = [&](const char* key, std::int64_t& target) {
    read(key, target, std::int64_t{1}, common::kMaxCount);
  };
  Config config;
  read_count("vocab_size", config.vocabulary);
  read_count("n_positions", config.context);
  read_count("n_embd", config.width);
  read_count("n_layer", config.layers);
  read_count("n_head", config.heads);
  config.mlp_width = 4 * config.width;
  read_count("n_inner", config.mlp_width);
  read("embd_pdrop", config.embedding_dropout, 0.0, 1.0);
  read("attn_pdrop", config.attention_dropout, 0.0, 1.0);
  read("resid_pdrop", config.residual_dropout, 0.0, 1.0);
  read("layer_norm_epsilon", config.layer_norm_eps, 0.0, 1.0);
  if (config.width % config.heads != 0)
    common::refuse(path, "has an n_head of ", config.heads, ", which does not divide n_embd");
  return config;
}

std::string config_text(const Config& config, const Tokenizer& tokenizer) {
  const auto end_of_text = tokenizer.find(kEndOfText);
  const Json end = end_of_text ? Json(*end_of_text) : Json();
  const Json file{{"model_type", "gpt2"},
                  {"architectures", Json::array({"GPT2LMHeadModel"})},
                  {"activation_function", "gelu_new"},
                  {"vocab_size", config.vocabulary},
                  {"n_positions", config.context},
                  {"n_embd", config.width},
                  {"n_layer", config.layers},
                  {"n_head", config.heads},
                  {"n_inner", config.mlp_width},
                  {"embd_pdrop", config.embedding_dropout},
                  {"attn_pdrop", config.attention_dropout},
                  {"resid_pdrop", config.residual_dropout},
                  {"layer_norm_epsilon", config.layer_norm_eps},
                  {"bos_token_id", end},
                  {"eos_token_id", end}};
  return file.dump(2) + '\n';
}

/// Checks the sizes before a model is built from them, which might otherwise exhaust the memory.
void require_fit(const std::string& path, const StateDict& weights, const Config& config) {
  const std::vector<std::pair<std::string, Shape>> expected{
      {"wte.weight", {config.vocabulary, config.width}},
      {"wpe.weight", {config.context, config.width}},
      {common::concat("h.", config.layers - 1, ".mlp.c_fc.weight"),
       {config.mlp_width, config.width}}};
  for (const auto& [name, shape] : expected) {
    if (!weights.contains(name) || weights.at(name).shape() != shape)
      common::refuse(path, "does not fit config.json: ", name, " is missing or has other sizes");
  }
}

bool holds_own_model(const std::string& folder) {
  try {
    return data::load_safetensors_metadata(folder + "/model.safetensors").contains(kOwnMark);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Config load_config(const std::string& folder) {
  if (!fs::is_directory(folder))
    common::refuse(folder, "is not a folder; give the one that holds a model's config.json");
  const std::string path = folder + "/config.json";
  return read_json(path, [&](const Json& file) { return read_config(path, file); });
}

StateDict load_weights(const std::string& folder, const Config& config) {
  std::string path = folder + "/model.safetensors";
  if (!fs::exists(path)) path += ".index.json";
  if (!fs::exists(path)) {
    common::refuse(folder, "has no model.safetensors",
                   fs::exists(folder + "/pytorch_model.bin")
                       ? "; convert pytorch_model.bin with Hugging Face's save_pretrained"
                       : "");
  }
  const StateDict stored = data::load_safetensors(path);
  StateDict weights;
  for (const auto& [stored_name, tensor] : stored) {
    const std::string name =
        stored_name.substr(stored_name.starts_with(kBodyPrefix) ? kBodyPrefix.size() : 0);
    // Older files also hold the causal mask, which is not a weight.
    const bool is_mask = name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
    if (!is_mask && name != "lm_head.weight") weights.insert(name, swap_layout(name, tensor));
  }
  if (stored.contains("lm_head.weight")) {
    // A file may have a tied tensor under either of its names, or under both.
    const Tensor head = stored.at("lm_head.weight");
    if (!weights.contains("wte.weight")) weights.insert("wte.weight", head);
    if (!equal(head, weights.at("wte.weight")))
      common::refuse(path, "has an lm_head that is not tied to wte, which is not supported");
  }
  require_fit(path, weights, config);
  return weights;
}

void save_model(const std::string& folder, const Config& config, const StateDict& weights,
                const Tokenizer& tokenizer) {
  StateDict stored;
  for (const auto& [name, tensor] : weights)
    stored.insert(common::concat(kBodyPrefix, name), swap_layout(name, tensor));
  fs::create_directories(folder);
  data::save_safetensors(folder + "/model.safetensors", stored,
                         {{"format", "pt"}, {kOwnMark, "1"}});
  // The folder has no config until it is complete, so that the new weights cannot be loaded with an
  // old tokenizer.
  fs::remove(folder + "/config.json");
  save_tokenizer(folder, tokenizer);
  data::write_file(folder + "/config.json", config_text(config, tokenizer));
}

std::vector<std::string> model_files(const std::string& folder) {
  return {folder + "/config.json", folder + "/model.safetensors", folder + "/tokenizer.json",
          folder + "/tokenizer_config.json"};
}

void require_own_folder(const std::string& folder, const std::vector<std::string>& other_outputs) {
  const common::FlagFile output{"--save", folder};
  const std::string name = fs::path(folder + "/").parent_path();  // It has no final slash.
  if (!fs::exists(name)) {
    if (fs::is_symlink(name)) common::refuse_output(output, "it is a link to nothing");
    return common::require_writable({"--save", name}, common::OutputKind::Replaced);
  }
  if (!fs::is_directory(name)) common::refuse_output(output, "it is not a folder");
  if (access(name.c_str(), W_OK | X_OK) != 0) common::refuse_output(output, "permission denied");
  for (const std::string& path : model_files(name)) {
    // In Hugging Face's cache, each file is a link, and other models may share its target.
    if (fs::is_symlink(path))
      common::refuse_output({"--save", path}, "it is a link; give a new folder");
    common::require_writable({"--save", path}, common::OutputKind::Replaced);
  }
  if (holds_own_model(folder)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::error_code is_missing;
    const auto is_entry = [&](const std::string& path) {
      return fs::equivalent(path, entry, is_missing);
    };
    if (std::ranges::any_of(other_outputs, is_entry)) continue;
    common::refuse_output(
        output, common::concat("it holds ", common::in_quotes(entry.path().filename().string()),
                               " and no model that this program saved; give a new folder"));
  }
}

}  // namespace gpt
