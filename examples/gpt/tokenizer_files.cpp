#include "tokenizer_files.hpp"

#include <array>
#include <filesystem>
#include <sstream>

#include <lockstep/data/write_file.hpp>

#include "json_file.hpp"

namespace gpt {
namespace {

using std::filesystem::exists;

/// The files spell each byte as a visible character. A byte that is visible in Latin-1 is that
/// character, and the others are numbered from U+0100 on, so that a space is U+0120.
class ByteSpelling {
 public:
  ByteSpelling() {
    int hidden = 0;
    for (int byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      const int code = is_visible ? byte : 0x100 + hidden++;
      bytes_[code] = static_cast<char>(byte);
      characters_[byte] = code < 0x80 ? std::string(1, static_cast<char>(code))
                                      : std::string{static_cast<char>(0xc0 | code >> 6),
                                                    static_cast<char>(0x80 | (code & 0x3f))};
    }
  }

  std::string spell(const std::string& bytes) const {
    std::string spelled;
    for (const unsigned char byte : bytes) spelled += characters_[byte];
    return spelled;
  }

  /// A token with other characters was added by hand, and stands for itself.
  std::string read(const std::string& spelled) const {
    std::string bytes;
    for (std::string_view rest = spelled; !rest.empty();) {
      const common::Character character = common::first_character(rest);
      if (!bytes_.contains(character.code)) return spelled;
      bytes += bytes_.at(character.code);
      rest.remove_prefix(character.length);
    }
    return bytes;
  }

 private:
  std::array<std::string, 256> characters_;
  std::unordered_map<int, char> bytes_;
};

/// Builds a `Vocabulary` from the parts that both layouts of the files have.
class VocabularyReader {
 public:
  /// `tokens` maps each token's spelling to its number.
  VocabularyReader(const std::string& path, const Json& tokens, bool is_byte_level)
      : numbers_(tokens.get<decltype(numbers_)>()) {
    vocabulary.is_byte_level = is_byte_level;
    const ByteSpelling spelling;
    for (const auto& [spelled, token] : numbers_)
      set_text(path, token, is_byte_level ? spelling.read(spelled) : spelled);
  }

  /// `pair` is either "left right" or ["left", "right"].
  void add_merge(const std::string& path, const Json& pair) {
    const std::string line =
        pair.is_string() ? pair.get<std::string>()
                         : pair.at(0).get<std::string>() + ' ' + pair.at(1).get<std::string>();
    const std::size_t space = line.find(' ');
    const std::string left = line.substr(0, space);
    const std::string right = space == std::string::npos ? "" : line.substr(space + 1);
    if (!numbers_.contains(left) || !numbers_.contains(right) || !numbers_.contains(left + right))
      common::refuse(path, "has the merge ", common::excerpt(line), ", which fits no tokens");
    vocabulary.merges.push_back({numbers_[left], numbers_[right], numbers_[left + right]});
  }

  /// `entry` has the token's text as its "content".
  void add_special(const std::string& path, std::int64_t token, const Json& entry) {
    for (const char* key : {"lstrip", "rstrip", "single_word"})
      require_setting(path, entry, key, {false});
    set_text(path, token, entry.at("content"));
    if (std::ranges::count(vocabulary.special, token) == 0) vocabulary.special.push_back(token);
  }

  Vocabulary vocabulary;

 private:
  void set_text(const std::string& path, std::int64_t token, const std::string& text) {
    constexpr std::int64_t kMaxTokens = 1 << 24;
    if (token < 0 || token >= kMaxTokens || text.empty())
      common::refuse(path, "has a bad token: ", common::excerpt(text), " with the number ", token);
    if (token >= std::ssize(vocabulary.texts)) vocabulary.texts.resize(token + 1);
    vocabulary.texts[token] = text;
  }

  std::unordered_map<std::string, std::int64_t> numbers_;
};

Vocabulary read_tokenizer_json(const std::string& path, const Json& file) {
  const Json& model = file.at("model");
  require_setting(path, file, "normalizer", {nullptr});
  require_setting(path, model, "type", {"BPE"});
  require_setting(path, model, "dropout", {nullptr, 0});
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"})
    require_setting(path, model, key, {nullptr, ""});
  for (const char* key : {"byte_fallback", "ignore_merges"})
    require_setting(path, model, key, {false});
  const Json& splitter = file.at("pre_tokenizer");
  require_setting(path, splitter, "type", {"ByteLevel"});
  require_setting(path, splitter, "add_prefix_space", {false});
  require_setting(path, splitter, "use_regex", {true});
  if (splitter.is_null() && !model.at("merges").empty())
    common::refuse(path, "merges characters and not bytes, which is not supported");

  VocabularyReader reader(path, model.at("vocab"), !splitter.is_null());
  for (const Json& pair : model.at("merges")) reader.add_merge(path, pair);
  for (const Json& entry : file.value("added_tokens", Json::array()))
    reader.add_special(path, entry.at("id"), entry);
  return std::move(reader.vocabulary);
}

Vocabulary read_vocab_and_merges(const std::string& folder) {
  std::string path = folder + "/vocab.json";
  VocabularyReader reader = read_json(path, [&](const Json& tokens) {
    VocabularyReader started(path, tokens, true);
    if (tokens.contains(kEndOfText))
      started.add_special(path, tokens.at(kEndOfText), {{"content", kEndOfText}});
    return started;
  });
  path = folder + "/merges.txt";
  std::istringstream lines(read_text(path));
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty() && !line.starts_with("#version")) reader.add_merge(path, line);
  }
  if (path = folder + "/added_tokens.json"; exists(path)) {
    read_json(path, [&](const Json& tokens) {
      for (const auto& [text, token] : tokens.items())
        reader.add_special(path, token, {{"content", text}});
    });
  }
  if (path = folder + "/tokenizer_config.json"; exists(path)) {
    read_json(path, [&](const Json& config) {
      const Json added = config.value("added_tokens_decoder", Json::object());
      for (const auto& [number, entry] : added.items())
        reader.add_special(path, Json::parse(number), entry);
    });
  }
  return std::move(reader.vocabulary);
}

}  // namespace

Tokenizer load_tokenizer(const std::string& folder) {
  if (const std::string path = folder + "/tokenizer_config.json"; exists(path)) {
    read_json(path,
              [&](const Json& file) { require_setting(path, file, "add_prefix_space", {false}); });
  }
  if (const std::string path = folder + "/tokenizer.json"; exists(path))
    return Tokenizer(
        read_json(path, [&](const Json& file) { return read_tokenizer_json(path, file); }));
  if (!exists(folder + "/vocab.json"))
    common::refuse(folder, "has no tokenizer.json, and no vocab.json with merges.txt");
  return Tokenizer(read_vocab_and_merges(folder));
}

// To Hugging Face, a tokenizer of characters is a byte-pair encoding that has no merges.
void save_tokenizer(const std::string& folder, const Tokenizer& tokenizer) {
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  const ByteSpelling spelling;
  std::vector<std::string> names = vocabulary.texts;
  if (vocabulary.is_byte_level) {
    for (std::string& name : names) name = spelling.spell(name);
  }
  Json merges = Json::array(), added = Json::array(), tokens = Json::object();
  for (const Vocabulary::Merge& pair : vocabulary.merges)
    merges.push_back(names[pair.left] + ' ' + names[pair.right]);
  for (const std::int64_t token : vocabulary.special) {
    names[token] = vocabulary.texts[token];
    added.push_back({{"id", token},
                     {"content", names[token]},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"normalized", false},
                     {"special", names[token] == kEndOfText}});
  }
  for (std::size_t token = 0; token < names.size(); ++token) {
    if (!names[token].empty()) tokens[names[token]] = token;
  }

  const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}};
  const Json file{{"version", "1.0"},
                  {"added_tokens", added},
                  {"pre_tokenizer", vocabulary.is_byte_level ? bytes : Json()},
                  {"decoder", vocabulary.is_byte_level ? bytes : Json{{"type", "Fuse"}}},
                  {"model", {{"type", "BPE"}, {"vocab", tokens}, {"merges", merges}}}};
  Json config{{"tokenizer_class", "PreTrainedTokenizerFast"},
              {"clean_up_tokenization_spaces", false},
              {"model_input_names", Json::array({"input_ids", "attention_mask"})}};
  if (tokenizer.find(kEndOfText)) config["bos_token"] = config["eos_token"] = kEndOfText;
  lockstep::data::write_file(folder + "/tokenizer.json", file.dump() + '\n');
  lockstep::data::write_file(folder + "/tokenizer_config.json", config.dump(2) + '\n');
}

}  // namespace gpt
