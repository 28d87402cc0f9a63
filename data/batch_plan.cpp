#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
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

/// Hashes the bytes of a few samples that are spread over the dataset.
std::uint64_t digest_of_samples(const FetchFunction& fetch, std::int64_t size, std::uint64_t seed) {
  constexpr std::int64_t kSamples = 8;
  const GeneratorScope generator(seed, seed);
  std::uint64_t digest = size;
  for (std::int64_t i = 0; i < std::min(size, kSamples); ++i) {
    const IndexRange range = even_range(size, i, kSamples);
    const std::int64_t index = range.first + range.length - 1;
    for (const Tensor& tensor : fetch({&index, 1})) {
      const Array& array = array_of("DataLoader", tensor);
      std::vector<std::uint8_t> bytes(array.bytes());
      kernels::to_host(array, bytes.data());
      for (const std::uint8_t byte : bytes) digest = mix(digest, byte);
    }
  }
  return digest;
}

}  // namespace

BatchPlan::BatchPlan(FetchFunction fetch, std::int64_t dataset_size, std::uint64_t subset_digest,
                     std::shared_ptr<const data::Sampler> sampler,
                     const data::DataLoaderOptions& options, bool collates)
    : fetch_(std::move(fetch)),
      dataset_size_(dataset_size),
      subset_digest_(subset_digest),
      sampler_(std::move(sampler)),
      options_(options),
      global_batch_size_(global_batch_size_of(options, sampler_->num_replicas())),
      fetches_global_batch_(collates && !options.collate_own_rows) {
  if (options.num_workers < 0 || options.num_workers > 256 || options.prefetch_factor < 1) {
    fail(
        "[DataLoader] num_workers is {} and prefetch_factor {}; they must be 0 to 256, and 1 or "
        "more",
        options.num_workers, options.prefetch_factor);
  }
  EpochOrder::require_same_size(*sampler_, dataset_size);
  if (options.drop_last && batches() == 0 && sampler_->total_size() > 0) {
    fail(
        "[DataLoader] drop_last leaves no batch, because an epoch has {} samples and a global "
        "batch {} ({} rank(s) share it); use a smaller batch, or leave drop_last off",
        sampler_->total_size(), global_batch_size_, sampler_->num_replicas());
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
  EpochPlan plan{epoch, EpochOrder(*sampler_, epoch, dataset_size_),
                 first_batch.value_or(0) * global_batch_size_,
                 mix(mix(1, default_generator().seed()), epoch)};
  const auto samples = [fetch = fetch_, size = dataset_size_, seed = plan.seed] {
    return digest_of_samples(fetch, size, seed);
  };
  plan.digests =
      std::make_shared<EpochDigests>(EpochDigests{subset_digest_, plan.order.digest(), samples});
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
                                epoch.order.size());
}

std::vector<Tensor> BatchPlan::fetch(const EpochPlan& epoch, std::int64_t batch) const {
  const std::int64_t start = end_of(epoch, batch - 1);
  const std::int64_t end = end_of(epoch, batch);
  // The default `get_batch` seeds a generator for each sample. This one is for an override that
  // draws for all its samples at once. It is alike on all ranks, and each takes its own rows.
  GeneratorScope scope(mix(~epoch.seed, start), epoch.seed);
  scope.batch = record_of(epoch, batch);
  if (fetches_global_batch_)
    scope.batch =
        BatchRecord{.id = scope.batch->id, .global_rows = end - start, .rows = end - start};
  std::vector<std::int64_t> indices;
  indices.reserve(scope.batch->rows);
  for (auto i = start + scope.batch->first_row; i < end; i += scope.batch->row_stride) {
    indices.push_back(epoch.order.index_at(i));
    if (epoch.order.has_repeats()) scope.repeats.push_back(epoch.order.repeat_at(i));
  }
  std::vector<Tensor> tensors = fetch_(indices);
  if (!fetches_global_batch_) return tensors;
  for (Tensor& tensor : tensors)
    tensor = tensor.slice(0, sampler_->rank(), INT64_MAX, sampler_->num_replicas()).contiguous();
  return tensors;
}

BatchRecord BatchPlan::record_of(const EpochPlan& epoch, std::int64_t batch) const {
  BatchId id{.epoch = epoch.number,
             .index = (epoch.first_sample + global_batch_size_ - 1) / global_batch_size_ + batch,
             .epoch_samples = sampler_->total_size(),
             .global_batch_size = global_batch_size_};
  sampler_->fill_batch_id(id);
  const std::int64_t global_rows = end_of(epoch, batch) - end_of(epoch, batch - 1);
  const int rank = sampler_->rank(), replicas = sampler_->num_replicas();
  const std::int64_t rows = even_range(global_rows, rank, replicas).length;
  // A loader interleaves the rows, so the first row is `rank` and the stride is `replicas`.
  return {id, rank, replicas, global_rows, rows, rank, replicas};
}

BatchFrame BatchPlan::hand_out(const EpochPlan& epoch, std::int64_t batch) {
  set_position({epoch.number, end_of(epoch, batch)});
  BatchFrame frame{.batch = record_of(epoch, batch), .digests = epoch.digests};
  const std::scoped_lock lock(mutex_);
  latest_batch_ = frame;
  return frame;
}

BatchFrame BatchPlan::latest_batch() const {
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
  StateDict state{{"epoch", stored(position().epoch)},
                  {"samples", stored(position().samples)},
                  {"dataset_size", stored(dataset_size_)},
                  {"shuffle", stored(id.shuffled)},
                  {"seed", stored(id.seed)}};
  if (EpochOrder::is_computed_by(*sampler_)) state.insert("low_memory", stored(true));
  return state;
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
  // A state has this entry only if the option is set.
  const bool was_low_memory = state.contains("low_memory") && reader.whole("low_memory") != 0;
  if (was_low_memory != own.contains("low_memory")) {
    fail("[{}] low_memory is {} in the state, but {} here; it changes the order of the samples",
         kOp, was_low_memory, !was_low_memory);
  }
  const data::LoaderPosition saved{reader.count("epoch"), reader.count("samples")};
  reader.require_all_taken();
  const std::scoped_lock lock(mutex_);
  position_ = saved;
  left_early_at_.reset();
  restored_ = true;
}

}  // namespace lockstep::detail
