#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/data/batch_plan.hpp>

namespace lockstep::detail {
namespace {

std::int64_t global_batch_size_of(const data::DataLoaderOptions& options, int replicas) {
  if (options.batch_size && options.global_batch_size)
    fail("[DataLoader] give batch_size or global_batch_size, not both");
  const std::int64_t size = options.global_batch_size.value_or(options.batch_size.value_or(1));
  if (size < 1) fail("[DataLoader] the batch size is {}; it must be 1 or more", size);
  // Any size beyond the dataset's gives the same batches. The cap keeps the product from
  // overflowing.
  const std::int64_t capped = std::min(size, std::int64_t{1} << 40);
  return options.global_batch_size ? capped : capped * replicas;
}

}  // namespace

void seed_for_sample(std::int64_t index) {
  if (GeneratorScope* scope = GeneratorScope::innermost())
    scope->generator = Generator(mix(scope->sample_key, index));
}

BatchPlan::BatchPlan(FetchFunction fetch, std::int64_t dataset_size,
                     std::shared_ptr<const data::Sampler> sampler,
                     const data::DataLoaderOptions& options)
    : fetch_(std::move(fetch)),
      dataset_size_(dataset_size),
      sampler_(std::move(sampler)),
      options_(options),
      global_batch_size_(global_batch_size_of(options, sampler_->num_replicas())) {
  if (options.num_workers < 0 || options.num_workers > 256 || options.prefetch_factor < 1) {
    fail(
        "[DataLoader] num_workers is {} and prefetch_factor {}; they must be 0 to 256, and 1 or "
        "more",
        options.num_workers, options.prefetch_factor);
  }
}

std::int64_t BatchPlan::batches(std::int64_t first_sample) const {
  const std::int64_t left = std::max<std::int64_t>(sampler_->total_size() - first_sample, 0);
  return (left + (options_.drop_last ? 0 : global_batch_size_ - 1)) / global_batch_size_;
}

EpochPlan BatchPlan::plan_epoch(std::int64_t epoch, std::optional<std::int64_t> first_batch) {
  if (epoch < 0) fail("[DataLoader] the epoch is {}; it must be 0 or more", epoch);
  if (first_batch && (*first_batch < 0 || *first_batch > batches()))
    fail("[DataLoader] an epoch of {} batches cannot start at batch {}", batches(), *first_batch);
  EpochPlan plan{epoch, sampler_->order(epoch), first_batch.value_or(0) * global_batch_size_,
                 mix(mix(1, default_generator().seed()), epoch)};
  if (std::ssize(plan.order) != sampler_->total_size()) {
    fail("[DataLoader] the sampler's order() has {} indices, but its total_size() is {}",
         plan.order.size(), sampler_->total_size());
  }
  for (const std::int64_t index : plan.order) {
    if (index < 0 || index >= dataset_size_)
      fail("[DataLoader] the sampler gave index {}, but the dataset has {} samples", index,
           dataset_size_);
  }
  const std::scoped_lock lock(mutex_);
  if (!restored_ || first_batch) return plan;
  if (epoch != position_.epoch) {
    fail(
        "[DataLoader] epoch {} was asked for, but the loader was restored to epoch {}; start the "
        "loop at loader.position().epoch, and track only the training loader",
        epoch, position_.epoch);
  }
  plan.first_sample = position_.samples;
  return plan;
}

std::int64_t BatchPlan::end_of(const EpochPlan& epoch, std::int64_t batch) const {
  return std::min<std::int64_t>(epoch.first_sample + (batch + 1) * global_batch_size_,
                                std::ssize(epoch.order));
}

std::vector<Tensor> BatchPlan::fetch(const EpochPlan& epoch, std::int64_t batch) const {
  const std::int64_t first = end_of(epoch, batch - 1) + sampler_->rank();
  const std::int64_t end = end_of(epoch, batch);
  std::vector<std::int64_t> indices;
  for (auto i = first; i < end; i += sampler_->num_replicas()) indices.push_back(epoch.order[i]);
  // The default `get_batch` seeds the generator again for each sample. The seed given here is for
  // an override that draws for all its samples at once.
  const GeneratorScope generator(mix(~epoch.seed, first), epoch.seed);
  return fetch_(indices);
}

BatchRecord BatchPlan::hand_out(const EpochPlan& epoch, std::int64_t batch) {
  BatchId id{.epoch = epoch.number,
             .index = (epoch.first_sample + global_batch_size_ - 1) / global_batch_size_ + batch,
             .epoch_samples = sampler_->total_size(),
             .global_batch_size = global_batch_size_};
  sampler_->fill_batch_id(id);
  const std::int64_t global_rows = end_of(epoch, batch) - end_of(epoch, batch - 1);
  const int rank = sampler_->rank(), replicas = sampler_->num_replicas();
  const std::int64_t rows = even_range(global_rows, rank, replicas).length;
  set_position({epoch.number, end_of(epoch, batch)});
  const std::scoped_lock lock(mutex_);
  // A loader interleaves the rows, so the first row is `rank` and the stride is `replicas`.
  latest_batch_ = BatchRecord{id, rank, replicas, global_rows, rows, rank, replicas};
  return *latest_batch_;
}

std::optional<BatchRecord> BatchPlan::latest_batch() const {
  const std::scoped_lock lock(mutex_);
  return latest_batch_;
}

data::LoaderPosition BatchPlan::position() const {
  const std::scoped_lock lock(mutex_);
  return position_;
}

std::optional<data::LoaderPosition> BatchPlan::left_early_at() const {
  const std::scoped_lock lock(mutex_);
  return left_early_at_;
}

void BatchPlan::set_position(data::LoaderPosition position) {
  const std::scoped_lock lock(mutex_);
  if (position.epoch != position_.epoch) {
    // Ending an epoch moves to the start of the next. Only a new epoch's batch moves further.
    const bool left_early =
        position.samples > 0 && position_.samples > 0 && batches(position_.samples) > 0;
    left_early_at_ = left_early ? std::optional(position_) : std::nullopt;
  }
  position_ = position;
  restored_ = false;
}

StateDict BatchPlan::state_dict() const {
  BatchId id;
  sampler_->fill_batch_id(id);
  return {{"epoch", stored(position().epoch)},
          {"samples", stored(position().samples)},
          {"dataset_size", stored(dataset_size_)},
          {"shuffle", stored(id.shuffled)},
          {"seed", stored(id.seed)}};
}

void BatchPlan::load_state_dict(const StateDict& state) {
  constexpr const char* kOp = "DataLoader::load_state_dict";
  StateReader reader(kOp, state);
  const StateDict own = state_dict();
  for (const char* setting : {"dataset_size", "shuffle", "seed"}) {
    const std::int64_t saved = reader.whole(setting);
    const std::int64_t present = StateReader(kOp, own).whole(setting);
    if (saved != present)
      fail("[{}] {} is {} in the state, but {} here", kOp, setting, saved, present);
  }
  const data::LoaderPosition saved{reader.count("epoch"), reader.count("samples")};
  reader.require_all_taken();
  const std::scoped_lock lock(mutex_);
  position_ = saved;
  left_early_at_.reset();
  restored_ = true;
}

}  // namespace lockstep::detail
