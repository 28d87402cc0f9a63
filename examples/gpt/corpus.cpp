#include "corpus.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <variant>

#include <lockstep/lockstep.hpp>

#include "text_file.hpp"
#include "tokenizer_files.hpp"

namespace gpt {
namespace {

using namespace lockstep;
using common::concat;

/// A range of the tokens of one file. They are in a tensor, or else they are still on the disk.
struct TokenRange {
  std::string path;
  std::variant<data::MappedArray, Tensor> tokens;

  const Tensor* in_memory() const { return std::get_if<Tensor>(&tokens); }
  const data::MappedArray& mapped() const { return std::get<data::MappedArray>(tokens); }
  std::int64_t size() const { return in_memory() ? in_memory()->size(0) : mapped().size(); }
  TokenRange slice(std::int64_t start, std::int64_t end) const {
    if (in_memory()) return {path, in_memory()->slice(0, start, end)};
    return {path, mapped().slice(start, end)};
  }

  /// A mapped file may be huge, so only its size and its first tokens count.
  std::string fingerprint() const {
    constexpr std::int64_t kEnough = 1 << 20;
    const Tensor read =
        in_memory() ? *in_memory() : mapped().slice(0, std::min(kEnough, size())).read();
    return concat(size(), " tokens (", std::hex, checksum(read), ')');
  }
};

/// Checks each sample as it is read, since a file of tokens may be too large to check beforehand.
class CheckedSamples : public data::TokenDataset {
 public:
  CheckedSamples(const TokenRange& range, std::int64_t context, std::int64_t vocabulary)
      : TokenDataset(range.tokens, context), path_(range.path), vocabulary_(vocabulary) {}

  Sample get(std::int64_t index) const override {
    Sample sample = TokenDataset::get(index);
    for (const Tensor& tokens : sample) {
      for (const std::int64_t token : tokens.to_vector<std::int64_t>()) {
        if (token >= 0 && token < vocabulary_) continue;
        common::refuse(path_, "has the token ", token, ", but the tokenizer has only ", vocabulary_,
                       "; was it written with another one?");
      }
    }
    return sample;
  }

 private:
  std::string path_;
  std::int64_t vocabulary_;
};

/// Goes through the samples in one shuffled pass after another, and cuts that sequence into epochs
/// of a given length.
class FixedEpochSampler : public data::Sampler {
 public:
  FixedEpochSampler(data::DistributedSampler passes, std::int64_t length)
      : Sampler(passes.num_replicas(), passes.rank()),
        passes_(std::move(passes)),
        length_(length) {}

  std::int64_t total_size() const override { return length_; }
  std::vector<std::int64_t> order(std::int64_t epoch) const override {
    std::vector<std::int64_t> samples;
    const std::int64_t size = passes_.total_size();
    while (std::ssize(samples) < length_) {
      const std::int64_t at = epoch * length_ + std::ssize(samples), start = at % size;
      const std::int64_t end = std::min<std::int64_t>(size, start + length_ - std::ssize(samples));
      const std::vector<std::int64_t> part = passes_.part_of_order(at / size, start, end);
      samples.insert(samples.end(), part.begin(), part.end());
    }
    return samples;
  }

 private:
  data::DistributedSampler passes_;
  std::int64_t length_;
};

bool holds_tokens(const std::string& path) {
  return path.ends_with(".npy") || path.ends_with(".bin");
}

/// When integers of 32 or 64 bits are read 16 bits at a time, every second one is 0.
bool has_wider_integers(const data::MappedArray& tokens) {
  constexpr std::int64_t kEnough = 1024;
  const auto start =
      tokens.slice(0, std::min(kEnough, tokens.size())).read().to_vector<std::int64_t>();
  for (std::size_t i = 1; i < start.size(); i += 2) {
    if (start[i] != 0) return false;
  }
  return start.size() > 1;
}

data::MappedArray map_tokens(const std::string& path, const Tokenizer& tokenizer) {
  const bool is_raw = path.ends_with(".bin");
  if (is_raw && tokenizer.size() > UINT16_MAX + 1)
    common::refuse(path, "has 16-bit tokens, too few for this tokenizer; use a .npy file");
  data::MappedArray tokens =
      is_raw ? data::MappedArray(path, data::RawType::UInt16) : data::MappedArray(path);
  const DType dtype = tokens.slice(0, 0).read().dtype();
  if (tokens.shape().size() != 1 || (dtype != DType::Int64 && dtype != DType::UInt8))
    common::refuse(path, "must hold integers in one dimension");
  if (is_raw && has_wider_integers(tokens))
    common::refuse(path, "seems to hold integers of more than 16 bits; save them as a .npy file");
  return tokens;
}

/// Throws if one of the texts, given by their paths, is a part of another. Unlike `find`, `memmem`
/// takes linear time on any text.
void require_separate(const std::map<std::string, std::string>& texts) {
  for (const auto& [path, text] : texts) {
    for (const auto& [other_path, other] : texts) {
      if (path == other_path || text.empty()) continue;
      if (memmem(other.data(), other.size(), text.data(), text.size()) == nullptr) continue;
      common::refuse(path, "is also in ", common::in_quotes(other_path),
                     ", so the model would be tested on its training text");
    }
  }
}

/// Returns the tokens of each text file under its path. Without a `given` tokenizer, the tokens are
/// the texts' characters, which the metadata then lists.
dist::HostData tokenise(const std::vector<std::string>& paths,
                        const std::optional<Tokenizer>& given) {
  std::map<std::string, std::string> texts;
  std::vector<std::string_view> views;
  for (const std::string& path : paths) {
    if (!holds_tokens(path)) {
      views.emplace_back(texts[path] = read_text(path));
    } else if (!given) {
      common::refuse(path, "holds tokens, so --tokenizer or --load must say what they stand for");
    }
  }
  require_separate(texts);
  dist::HostData result;
  const Tokenizer tokenizer = given ? *given : Tokenizer(characters_of(views));
  if (!given) result.metadata["characters"] = common::joined(tokenizer.vocabulary().texts, "");
  for (const auto& [path, text] : texts) {
    const Tokens tokens = tokenizer.encode(text, common::in_quotes(path));
    result.tensors.insert(path, tensor(tokens, {std::ssize(tokens)}));
  }
  return result;
}

/// Throws unless there are enough tokens for so many samples, each with its last target.
void require_samples(const TokenRange& range, std::int64_t samples, std::int64_t context) {
  if (range.size() >= samples * (context + 1)) return;
  common::refuse(range.path, "is too short: it has ", common::counted(range.size(), "token"),
                 ", and --context ", context, " needs ", samples * (context + 1));
}

/// The number of tokens to hold out. Both parts get at least one sample.
std::int64_t held_out_tokens(const Flags& flags, std::int64_t all) {
  constexpr std::int64_t kEnoughToTest = 250'000;
  const std::int64_t wanted = flags.test_share ? static_cast<std::int64_t>(*flags.test_share * all)
                                               : std::min(all / 10, kEnoughToTest);
  return std::clamp(wanted, flags.context + 1, all - flags.context - 1);
}

}  // namespace

Corpus load_corpus(const Flags& flags, const dist::ProcessGroup& world) {
  std::optional<Tokenizer> given;
  if (!flags.tokenizer_folder().empty()) given = load_tokenizer(flags.tokenizer_folder());
  std::vector<std::string> paths{flags.data};
  if (!flags.test_data.empty()) paths.push_back(flags.test_data);
  const dist::HostData texts =
      dist::load_once_per_host(world, flags.data, [&] { return tokenise(paths, given); });
  Corpus corpus{given ? std::move(*given)
                      : Tokenizer(characters_of({texts.metadata.at("characters")}))};

  const auto open = [&](const std::string& path) {
    if (holds_tokens(path)) return TokenRange{path, map_tokens(path, corpus.tokenizer)};
    return TokenRange{path, texts.tensors.at(path)};
  };
  TokenRange train = open(paths.front()), test = open(paths.back());
  const bool holds_out = !flags.evaluate && flags.test_data.empty();
  require_samples(train, holds_out ? 2 : 1, flags.context);
  require_samples(test, 1, flags.context);
  corpus.note = concat(common::counted(train.size(), "token"), " from a vocabulary of ",
                       corpus.tokenizer.size(), ", in samples of ", flags.context);
  if (holds_out) {
    const std::int64_t border = train.size() - held_out_tokens(flags, train.size());
    test = train.slice(border, train.size());
    train = train.slice(0, border);
  }

  const std::int64_t vocabulary = corpus.tokenizer.size();
  corpus.train = std::make_shared<CheckedSamples>(train, flags.context, vocabulary);
  corpus.test = std::make_shared<CheckedSamples>(test, flags.context, vocabulary);
  corpus.name = common::in_quotes(std::filesystem::path(flags.data).filename().string());
  corpus.fingerprint = concat(train.fingerprint(), " in samples of ", flags.context);
  return corpus;
}

std::shared_ptr<const data::Sampler> make_sampler(const Flags& flags, const Corpus& corpus,
                                                  const dist::ProcessGroup& world) {
  // Only a stored shuffle has PyTorch's order, but it takes too much memory for a huge file.
  constexpr std::int64_t kManySamples = 1 << 20;
  const std::int64_t samples = corpus.train->size();
  const data::DistributedSampler passes(samples, world.size(), world.rank(),
                                        {.seed = flags.seed, .low_memory = samples > kManySamples});
  if (!flags.samples_per_epoch) return std::make_shared<data::DistributedSampler>(passes);
  return std::make_shared<FixedEpochSampler>(passes, *flags.samples_per_epoch);
}

}  // namespace gpt
