// A property test of the first promise. It composes training programs at random, runs each on
// several ranks, and compares its weights with those of one rank that has no wrapper, never splits
// a batch and never stops. LOCKSTEP_TEST_PROGRAMS sets the number of programs.

#include <cstdlib>
#include <iostream>
#include <random>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

enum class Loss : std::uint8_t {
  Mean,
  ClassWeights,
  Ignored,
  Masked,
  Chosen,
  Sum,
  Gathered,
  TwoTerms
};
enum class Backward : std::uint8_t { Plain, Counted, Accumulated };
enum class Sharding : std::uint8_t { None, Optimizer, Full };
/// A learned temperature is in the wrapped module, or outside it and averaged by hand.
enum class Temperature : std::uint8_t { None, Registered, Outside };

constexpr std::int64_t kFeatures = 3, kHidden = 5, kClasses = 3, kEpochs = 2;
constexpr TensorOptions kDoubles{.dtype = DType::Float64};

struct Program {
  explicit Program(unsigned seed) : seed(seed), random(seed) {
    // Batch norm needs two rows, and would give each micro-batch statistics of its own.
    has_batch_norm = has_batch_norm && backward != Backward::Accumulated && batch_size > 1 &&
                     samples % batch_size != 1;
    if (backward == Backward::Accumulated) {
      // These need the whole batch in one pass.
      if (loss == Loss::Gathered || loss == Loss::TwoTerms) loss = Loss::ClassWeights;
      if (temperature == Temperature::Outside) temperature = Temperature::Registered;
    }
  }
  int pick(int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); }
  bool flip() { return pick(0, 1) == 1; }
  std::int64_t steps() const { return kEpochs * ((samples + batch_size - 1) / batch_size); }

  unsigned seed;
  std::mt19937 random;
  int ranks = pick(2, 4), ranks_after_resume = pick(1, 4);
  std::int64_t samples = pick(5, 12), batch_size = pick(1, 8), micro_batches = pick(2, 3);
  Loss loss = static_cast<Loss>(pick(0, 7));
  Backward backward = static_cast<Backward>(pick(0, 2));
  Sharding sharding = static_cast<Sharding>(pick(0, 2));
  Temperature temperature = static_cast<Temperature>(pick(0, 2));
  bool has_noise = flip(), has_dropout = flip(), has_augmentation = flip(), has_batch_norm = flip();
  bool has_frozen_layer = flip(), has_adam = flip(), has_clipping = flip();
  int workers = pick(0, 1);
  std::int64_t resume_at = flip() ? pick(1, static_cast<int>(steps())) : 0;
};

class RandomSamples : public data::Dataset<2> {
 public:
  explicit RandomSamples(const Program& program)
      : features_(randn({program.samples, kFeatures}, kDoubles)),
        labels_(randint(0, kClasses, {program.samples})),
        has_augmentation_(program.has_augmentation) {}

  std::int64_t size() const override { return labels_.size(0); }
  Sample get(std::int64_t i) const override {
    return {has_augmentation_ ? features_[i] + randn({kFeatures}, kDoubles) / 4 : features_[i],
            labels_[i]};
  }

 private:
  Tensor features_, labels_;
  bool has_augmentation_;
};

struct RandomNet : nn::Module {
  RandomNet(const Program& program, const dist::ProcessGroup* sharded_over)
      : has_noise(program.has_noise) {
    for (nn::Sequential* part : {&encoder, &decoder}) {
      const bool is_first = part == &encoder;
      nn::Linear layer(is_first ? kFeatures : kHidden, is_first ? kHidden : kClasses,
                       {.dtype = DType::Float64});
      layer.requires_grad_(!(is_first && program.has_frozen_layer));
      if (sharded_over != nullptr) {
        part->append(dist::FullySharded(std::move(layer), *sharded_over));
      } else {
        part->append(std::move(layer));
      }
    }
    encoder.append(nn::Tanh());
    if (program.has_batch_norm)
      encoder.append(nn::BatchNorm1d(kHidden, {.eps = 0.01, .dtype = DType::Float64}));
    if (program.has_dropout) encoder.append(nn::Dropout(0.3));
    if (program.temperature == Temperature::Registered) add_parameter("temperature", temperature);
    if (program.temperature == Temperature::Outside) temperature.requires_grad_();
  }

  Tensor forward(const Tensor& x) {
    const Tensor code = encoder(x);
    return decoder(has_noise ? code + randn(code.shape(), kDoubles) / 4 : code) / temperature;
  }

  nn::Sequential& encoder = add_module("encoder", nn::Sequential());
  nn::Sequential& decoder = add_module("decoder", nn::Sequential());
  Tensor temperature = ones({}, kDoubles);
  bool has_noise;
};

/// `world` is null in the reference run, which has the whole batch already.
Tensor loss_of(Loss kind, const Tensor& z, const Tensor& y, const dist::ProcessGroup* world) {
  const auto weighted = [&] { return cross_entropy(z, y, {.weight = tensor(Numbers{1, 3, 0.5})}); };
  switch (kind) {
    case Loss::Mean: return mse_loss(z, ones_like(z));
    case Loss::ClassWeights: return weighted();
    case Loss::Ignored: return cross_entropy(z, y, {.ignore_index = 0});
    case Loss::Masked: return (z.square().mean(1) * (y > 0)).sum() / (y > 0).sum();
    case Loss::Chosen: return z[y > 0].square().sum() / z[y > 0].numel();
    case Loss::Sum:
      return cross_entropy(z, y, {.reduction = Reduction::Sum}) + 0.1 * z.square().sum();
    case Loss::Gathered:
      return (z - (world != nullptr ? world->all_gather(z) : z).mean(0) - 1).square().mean();
    case Loss::TwoTerms: return weighted() + 0.3 * z.square().mean();
  }
  return {};
}

template <class Plain, class Options>
std::unique_ptr<optim::Optimizer> optimizer_for(const std::vector<Tensor>& parameters,
                                                bool is_sharded, const Options& options) {
  if (is_sharded) return std::make_unique<dist::ShardedOptimizer<Plain>>(parameters, options);
  return std::make_unique<Plain>(parameters, options);
}

/// One rank's part in a run of a program.
class Trainer {
 public:
  Trainer(const Program& program, const dist::ProcessGroup& world, bool is_reference)
      : program_(program),
        world_(world),
        is_sharded_(!is_reference && program.sharding != Sharding::None),
        samples_(program),
        net_(program, is_sharded_ && program.sharding == Sharding::Full ? &world : nullptr),
        loader_(samples_,
                data::DistributedSampler(program.samples, world.size(), world.rank(),
                                         {.seed = program.seed}),
                {.global_batch_size = program.batch_size,
                 .num_workers = is_reference ? 0 : program.workers}) {
    if (!is_reference)
      model_.emplace(net_, world, dist::DataParallelOptions{.sharded = is_sharded_});
    // Adam's usual eps would magnify the rounding of a gradient that is 0 in theory.
    optimizer_ = program.has_adam
                     ? optimizer_for<optim::AdamW>(net_.parameters(), is_sharded_,
                                                   optim::AdamWOptions{.lr = 0.02, .eps = 1e-3})
                     : optimizer_for<optim::SGD>(net_.parameters(), is_sharded_,
                                                 optim::SGDOptions{.lr = 0.02, .momentum = 0.9});
    schedule_.emplace(*optimizer_, program.steps());
    if (program.temperature == Temperature::Outside)
      outside_.emplace(std::vector{net_.temperature},
                       optim::SGDOptions{.lr = 0.002, .momentum = 0.5});
  }

  /// Resumes from `folder` if there is one, trains until `last_step`, and returns the weights.
  StateDict run(const TempFolder* folder, std::int64_t last_step) {
    std::optional<dist::Checkpoint> checkpoint;
    if (folder != nullptr) {
      checkpoint.emplace(folder->path(), world_);
      checkpoint->track("model", net_);
      checkpoint->track("optimizer", *optimizer_);
      checkpoint->track("schedule", *schedule_);
      checkpoint->track("loader", loader_);
      checkpoint->track("steps", steps_);
      if (outside_) checkpoint->track("temperature", net_.temperature);
      if (outside_) checkpoint->track("its optimizer", *outside_);
      checkpoint->restore();
    }
    for (auto epoch = loader_.position().epoch; epoch < kEpochs && steps_ < last_step; ++epoch) {
      for (const auto& [x, y] : loader_.epoch(epoch)) {
        // A batch in which every target is ignored has no loss.
        if (world_.any((y > 0).any().item() != 0)) step(x, y);
        if (++steps_ == last_step) break;
      }
    }
    if (checkpoint) checkpoint->save();
    StateDict weights = dist::gather_state_dict(net_.state_dict()).clone();
    if (outside_) weights.insert("temperature", net_.temperature.detach().clone());
    return weights;
  }

 private:
  void step(const Tensor& x, const Tensor& y) {
    optimizer_->zero_grad();
    if (outside_) outside_->zero_grad();
    const auto loss_on = [&](const Tensor& inputs, const Tensor& labels) {
      return loss_of(program_.loss, net_.forward(inputs), labels, model_ ? &world_ : nullptr);
    };
    const bool is_plain = !model_ || program_.backward == Backward::Plain;
    if (is_plain) {
      loss_on(x, y).backward();
    } else if (program_.backward == Backward::Counted) {
      model_->backward(loss_on(x, y), x.size(0));
    } else {
      for (std::int64_t i = 0; i < program_.micro_batches; ++i) {
        const data::MicroBatch part(x.size(0), i, program_.micro_batches);
        const auto guard = model_->no_sync(!part.is_last());
        model_->backward(loss_on(part.of(x), part.of(y)), part.rows());
      }
    }
    if (outside_) {
      world_.all_reduce(net_.temperature.grad());
      net_.temperature.grad() /= world_.sum(is_plain ? 1 : static_cast<double>(x.size(0)));
      outside_->step();
    }
    if (program_.has_clipping) optim::clip_grad_norm_(net_.parameters(), 0.5);
    optimizer_->step();
    schedule_->step();
  }

  const Program& program_;
  const dist::ProcessGroup& world_;
  bool is_sharded_;
  RandomSamples samples_;
  RandomNet net_;
  data::DataLoader<2> loader_;
  std::optional<dist::DistributedDataParallel<RandomNet>> model_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::optional<optim::CosineAnnealingLR> schedule_;
  std::optional<optim::SGD> outside_;
  std::int64_t steps_ = 0;
};

StateDict run_job(const Program& program, int ranks, bool is_reference, const TempFolder* folder,
                  std::int64_t last_step) {
  StateDict weights;
  dist::spawn({.ranks = ranks, .threads = 1}, [&](dist::ProcessGroup& world) {
    manual_seed(program.seed);
    const StateDict own = Trainer(program, world, is_reference).run(folder, last_step);
    if (world.rank() == 0) weights = own;
  });
  return weights;
}

StateDict run_on_ranks(const Program& program) {
  if (program.resume_at == 0) return run_job(program, program.ranks, false, nullptr, INT64_MAX);
  const TempFolder folder;
  run_job(program, program.ranks, false, &folder, program.resume_at);
  return run_job(program, program.ranks_after_resume, false, &folder, INT64_MAX);
}

}  // namespace

TEST_CASE("random programs give the weights of one rank's unbroken run") {
  const char* wanted = std::getenv("LOCKSTEP_TEST_PROGRAMS");
  const unsigned programs = wanted != nullptr ? std::stoul(wanted) : 100;
  double largest_gap = 0;
  for (unsigned seed = 0; seed < programs; ++seed) {
    const Program program(seed);
    INFO("program ", seed, ": loss ", program.loss, ", backward ", program.backward, ", sharding ",
         program.sharding, ", temperature ", program.temperature, ", resumed at ",
         program.resume_at);
    const double difference =
        gap(run_on_ranks(program), run_job(program, 1, true, nullptr, INT64_MAX));
    CHECK(difference <= 1e-10);
    largest_gap = std::max(largest_gap, difference);
  }
  std::cout << programs << " programs; the largest difference is " << largest_gap << '\n';
}
