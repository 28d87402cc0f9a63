// Tests lockstep-gpt on folders that Hugging Face's libraries wrote: a tiny one with random
// weights, and distilgpt2 if $LOCKSTEP_WEIGHTS has it.

#include <cstdlib>

#include "../../../examples/gpt/model_folder.hpp"
#include "../../../examples/gpt/tokenizer_files.hpp"
#include "gpt_runs.hpp"

using namespace lockstep;
using namespace test;

namespace {

std::string tiny_gpt2() { return source_path("tests/reference/tiny-gpt2"); }

/// A copy of the tiny folder, for a test to change.
struct TinyCopy : TempFolder {
  TinyCopy() { std::filesystem::copy(tiny_gpt2(), path()); }

  void replace(const std::string& name, const std::string& from, const std::string& to) const {
    std::string text = read_file(*this / name);
    write(name, text.replace(text.find(from), from.size(), to));
  }
  StateDict weights() const { return gpt::load_weights(path(), gpt::load_config(path())); }
};

gpt::Tokens mixed_tokens(const std::string& folder) {
  return gpt::load_tokenizer(folder).encode(gpt_text("mixed"), "the text");
}

/// Compares the model in `folder` with what reference/make_gpt.py has stored under `name`.
void check_against_hugging_face(const std::string& folder, const std::string& name,
                                std::int64_t stride, double tolerance) {
  const StateDict expected = section(reference("gpt"), name + "/");
  CHECK(gap(tensor(mixed_tokens(folder)), expected.at("ids")) == 0);
  {
    const NoGradGuard no_grad;
    gpt::Model net = gpt::Model::empty(gpt::load_config(folder));
    net.load_state_dict(gpt::load_weights(folder, net.config));
    net.eval();
    const Tensor logits = net(expected.at("ids").slice(0, 0, 24).unsqueeze(0))[0];
    const double difference = gap(logits.slice(1, 0, INT64_MAX, stride), expected.at("logits"));
    CHECK(difference <= tolerance);
  }
  const GptRuns runs;
  CHECK(runs.succeed({"--load", folder, "--prompt=The ranks", "--tokens=12", "--temperature=0"})
            .out == gpt_text(name + "/greedy") + '\n');
  for (const std::string ranks : {"1", "2"}) {
    const Numbers losses = runs.losses(10, 3, {"--load", folder, "--context=16", "--ranks", ranks});
    CHECK(gap(expected.at("losses"), losses) <= tolerance);
  }
}

}  // namespace

TEST_CASE("a tiny GPT-2 has Hugging Face's tokens, logits, text and fine-tuning losses") {
  check_against_hugging_face(tiny_gpt2(), "tiny-gpt2", 7, 1e-5);
}

TEST_CASE("distilgpt2 has Hugging Face's tokens, logits, text and fine-tuning losses") {
  const char* weights = std::getenv("LOCKSTEP_WEIGHTS");
  const std::string folder = std::string(weights == nullptr ? "" : weights) + "/distilgpt2";
  if (weights == nullptr || !std::filesystem::exists(folder + "/model.safetensors"))
    return test::skip("the published weights are not at hand");
  check_against_hugging_face(folder, "distilgpt2", 499, 1e-3);
}

TEST_CASE("both layouts of a tokenizer's files give the same tokens, which spell the text") {
  const gpt::Tokens expected = mixed_tokens(tiny_gpt2());
  const TinyCopy folder;
  std::filesystem::remove(folder / "tokenizer.json");
  std::string merges = "\ufeff";
  for (const std::string& line : Text{read_file(folder / "merges.txt")}.lines())
    merges += line + "\r\n";
  folder.write("merges.txt", merges);
  CHECK(mixed_tokens(folder.path()) == expected);

  folder.write("added_tokens.json", R"({"<|end": 384, " é<pad>": 385})");
  const TempFolder saved;
  gpt::save_tokenizer(saved.path(), gpt::load_tokenizer(folder.path()));
  const gpt::Tokenizer tokenizer = gpt::load_tokenizer(saved.path());
  CHECK(tokenizer.encode("<|endoftext|> é<pad><|end", "") == gpt::Tokens{0, 385, 384});
  std::string text;
  for (const std::int64_t token : mixed_tokens(saved.path())) text += tokenizer.decode(token);
  CHECK(text == gpt_text("mixed"));
}

// A method that took quadratic time would not finish.
TEST_CASE("the tokenizer copes with one very long word") {
  const gpt::Tokenizer tokenizer = gpt::load_tokenizer(tiny_gpt2());
  for (const char letter : {'a', ' ', '!'}) {
    const std::string word = std::string(100'000, letter) + 'x';
    std::string text;
    const gpt::Tokens tokens = tokenizer.encode(word, "the word");
    for (const std::int64_t token : tokens) text += tokenizer.decode(token);
    CHECK(tokens.size() < word.size());
    CHECK(text == word);
  }
}

TEST_CASE("GPT-2's weights load from every layout that Hugging Face has written") {
  const TinyCopy folder;
  const StateDict expected = folder.weights();
  const StateDict stored = data::load_safetensors(folder / "model.safetensors");

  StateDict old{{"h.0.attn.bias", ones({1, 1, 32, 32})},
                {"lm_head.weight", stored.at("transformer.wte.weight")}};
  for (const auto& [name, tensor] : stored) old.insert(name.substr(name.find('.') + 1), tensor);
  data::save_safetensors(folder / "model.safetensors", old);
  CHECK(gap(folder.weights(), expected) == 0);

  std::filesystem::remove(folder / "model.safetensors");
  StateDict shards[2];
  std::string map;
  for (const auto& [name, tensor] : stored) {
    const std::size_t shard = name.size() % 2;
    shards[shard].insert(name, tensor);
    map += (map.empty() ? "\"" : ",\"") + name + "\":\"" + std::to_string(shard) + ".safetensors\"";
  }
  data::save_safetensors(folder / "0.safetensors", shards[0]);
  data::save_safetensors(folder / "1.safetensors", shards[1]);
  folder.write("model.safetensors.index.json", R"({"weight_map":{)" + map + "}}");
  CHECK(gap(folder.weights(), expected) == 0);
}

TEST_CASE("a saved GPT-2 has the tensors and the tokens of the one that was loaded") {
  const GptRuns runs;
  runs.succeed({"--load", tiny_gpt2(), "--data", runs.text, "--max-steps=0", "--save", runs.saved,
                "--ranks=2", "--shard=full"});
  CHECK(gap(data::load_safetensors(runs.saved + "/model.safetensors"),
            data::load_safetensors(tiny_gpt2() + "/model.safetensors")) == 0);
  CHECK(mixed_tokens(runs.saved) == mixed_tokens(tiny_gpt2()));
  const auto sample = [&](const std::string& folder) {
    return runs.succeed({"--load", folder}).out;
  };
  CHECK(sample(runs.saved) == sample(tiny_gpt2()).text);
}

TEST_CASE("a GPT-2 folder that is unsupported or damaged gets an error that names the cause") {
  const GptRuns runs;
  const auto refusal = [&](const std::string& file, const std::string& from,
                           const std::string& to) {
    const TinyCopy folder;
    folder.replace(file, from, to);
    return runs.refusal({"--load", folder.path()});
  };
  CHECK(refusal("config.json", "\"gpt2\"", "\"llama\"") == has("sets model_type to '\"llama\"'"));
  CHECK(refusal("config.json", "gelu_new", "relu") == has("only \"gelu_new\" is supported"));
  CHECK(refusal("config.json", "embeddings\": true", "embeddings\": false") ==
        has("sets tie_word_embeddings"));
  CHECK(refusal("config.json", "\"n_head\": 3", "\"n_head\": 0") == has("n_head: '0' is not"));
  CHECK(refusal("config.json", "\"n_layer\": 2", "\"n_layer\": 9") == has("does not fit config"));
  CHECK(refusal("config.json", "\"n_layer\": 2", "\"n_layer\": 1") == has("h.1."));
  CHECK(refusal("config.json", ": 400", ": 300") == has("a tokenizer of 384 tokens"));
  CHECK(refusal("config.json", "{", "") == has("config.json' is damaged"));
  CHECK(refusal("tokenizer.json", "\"BPE\"", "\"WordPiece\"") == has("only \"BPE\" is supported"));
  CHECK(refusal("tokenizer.json", "space\":false", "space\":true") == has("sets add_prefix_space"));

  const TinyCopy folder;
  const Strings load{"--load", folder.path()};
  CHECK(runs.refusal(load + Strings{"--data", runs.text, "--context=33"}) == has("the 32 tokens"));
  CHECK(runs.refusal({"--data", runs.text, "--save", folder.path()}) ==
        has("no model that this program saved"));
  StateDict untied = data::load_safetensors(folder / "model.safetensors");
  untied.insert("lm_head.weight", zeros({400, 12}));
  data::save_safetensors(folder / "model.safetensors", untied);
  CHECK(runs.refusal(load) == has("not tied"));
  std::filesystem::rename(folder / "model.safetensors", folder / "pytorch_model.bin");
  CHECK(runs.refusal(load) == has("convert pytorch_model.bin"));
}
