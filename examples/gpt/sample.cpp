#include "sample.hpp"

#include <algorithm>

#include <lockstep/lockstep.hpp>

#include "../common/file_checks.hpp"
#include "../common/text.hpp"

namespace gpt {
namespace {

using namespace lockstep;

/// Prints text as it comes. A token may end within a character, whose bytes then wait for the rest.
/// Control characters could send commands to the terminal, so they are replaced, as bad UTF-8 is.
class SamplePrinter {
 public:
  void print(const std::string& bytes) {
    constexpr std::size_t kLongestCharacter = 4;
    waiting_ += bytes;
    std::string shown;
    std::string_view rest = waiting_;
    while (!rest.empty()) {
      const common::Character next = common::first_character(rest);
      if (next.code < 0 && rest.size() < kLongestCharacter && !rest.ends_with('\n')) break;
      const bool is_safe =
          next.code == '\n' || next.code == '\t' || (next.code > 0 && !next.is_control());
      shown += is_safe ? rest.substr(0, next.length) : "\ufffd";
      rest.remove_prefix(next.length);
    }
    waiting_ = std::string(rest);
    common::write_output("", shown);
  }

 private:
  std::string waiting_;
};

std::int64_t draw_token(const Tensor& logits, const SampleOptions& options) {
  if (options.temperature == 0) return logits.argmax().to_vector<std::int64_t>()[0];
  const std::int64_t all = logits.size(0);
  const auto [best, tokens] = logits.topk(options.top_k == 0 ? all : std::min(options.top_k, all));
  const Tensor chosen = softmax((best - best[0]) / options.temperature, 0).multinomial(1);
  return tokens.index_select(0, chosen).to_vector<std::int64_t>()[0];
}

}  // namespace

void print_sample(Model& net, Device device, const Tokenizer& tokenizer, const Tokens& prompt,
                  const SampleOptions& options) {
  const NoGradGuard no_grad;
  net.eval();
  SamplePrinter printer;
  for (const std::int64_t token : prompt) printer.print(tokenizer.decode(token));

  // Without a prompt, the model starts as it would after a document, or else after a line.
  const std::optional<std::int64_t> end_of_text = tokenizer.find(kEndOfText);
  Tokens text = prompt;
  if (text.empty()) text.push_back(end_of_text.value_or(tokenizer.find("\n").value_or(0)));

  const std::int64_t context = net.config.context;
  Cache cache;
  std::int64_t unseen = std::min<std::int64_t>(std::ssize(text), context);
  for (std::int64_t i = 0; i < options.tokens; ++i) {
    const Tensor input = tensor(Tokens(text.end() - unseen, text.end()), {1, -1}).to(device);
    // A model may have more rows than its tokenizer has tokens, to make its sizes round.
    const Tensor logits = net.predict_next(input, cache)[0].slice(0, 0, tokenizer.size());
    text.push_back(draw_token(logits.to(Device::cpu(), DType::Float64), options));
    if (text.back() == end_of_text) break;
    printer.print(tokenizer.decode(text.back()));
    unseen = 1;
    // The keys and values depend on their positions, so a full cache cannot simply drop its oldest
    // entry. It is filled again from the newer half of the context.
    if (cache[0].keys.size(2) == context) {
      cache.clear();
      unseen = (context + 1) / 2;
    }
  }
  printer.print("\n");
}

}  // namespace gpt
