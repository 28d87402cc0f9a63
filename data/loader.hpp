#pragma once

/// \file
/// The data loader, which turns a dataset and a sampler into batches.

#include <functional>
#include <iterator>
#include <memory>
#include <optional>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/data/dataset.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/data/value_or_shared.hpp>

namespace lockstep {
namespace data {

class BatchScope;

/// The options of a `DataLoader`. Give at most one of the two batch sizes. With neither, a batch
/// has one sample on each rank.
struct DataLoaderOptions {
  /// The rows in each rank's batch.
  std::optional<std::int64_t> batch_size = {};
  /// Leave out the last global batch if it is short.
  bool drop_last = false;
  /// The rows in a batch over all ranks together. The number of ranks need not divide it. With this
  /// option, the global batches are the same on any number of ranks.
  std::optional<std::int64_t> global_batch_size = {};
  /// The device that batches are moved to. By default they stay where the dataset puts them. For a
  /// GPU, the next batch is copied while the current one is in use.
  std::optional<Device> device = {};
  /// The number of threads, from 0 to 256, that fetch batches ahead of their use. They change
  /// neither the order nor the values. If a fetch throws, the loop gets the exception at that
  /// batch.
  int num_workers = 0;
  /// The number of batches that each worker may fetch ahead. It must be 1 or more.
  int prefetch_factor = 2;
  /// Give a collate function only this rank's samples, so that no rank reads the others'. The ranks
  /// may then pad to different lengths, and get other dropout masks than one rank would.
  bool collate_own_rows = false;
};

/// How far a loader has got. Batches that have only been prefetched do not count.
struct LoaderPosition {
  std::int64_t epoch = 0;    ///< The epoch that is in progress, or else the next one.
  std::int64_t samples = 0;  ///< The samples of that epoch that all ranks together have received.

  /// Two positions are equal if both fields are.
  bool operator==(const LoaderPosition&) const = default;
};

}  // namespace data

namespace detail {

class BatchPlan;
class BatchCursor;

/// Reads the samples with the given indices from a dataset, as one batch.
using FetchFunction = std::function<std::vector<Tensor>(std::span<const std::int64_t>)>;

/// Checks what a collate function has made of `samples` samples, and returns its first `rows` rows.
std::vector<Tensor> rows_of_collated(std::span<const Tensor> batch, std::int64_t samples,
                                     std::int64_t rows);

/// The part of `DataLoader` that does not depend on the number of tensors in a sample.
class LoaderBase {
 public:
  /// The number of batches in an epoch. It is the same on every rank.
  std::int64_t size() const;

  /// The epoch that the loader is in, and how many of its samples have been handed out.
  data::LoaderPosition position() const;
  /// Moves the position to the start of the next epoch, if an epoch is in progress. A loop that
  /// runs to its end does this by itself. Call it after you break out of an epoch for good, since a
  /// checkpoint cannot tell that from a `break` that stops the job.
  void end_epoch() const;
  /// Where the epoch before this one was left, if it neither ran to its end nor got `end_epoch`.
  std::optional<data::LoaderPosition> left_early_at() const;
  /// The position, together with the dataset's size and the sampler's settings.
  StateDict state_dict() const;
  /// Restores a position. `epoch(position().epoch)` then gives each remaining sample once, even if
  /// the number of ranks or the batch size has changed. Throws if the state was saved with another
  /// dataset size, seed, `shuffle` or `low_memory` setting.
  void load_state_dict(const StateDict& state);

 protected:
  LoaderBase(FetchFunction fetch, std::int64_t dataset_size, std::uint64_t subset_digest,
             std::shared_ptr<const data::Sampler> sampler, const data::DataLoaderOptions& options,
             bool collates = false);

  /// Each call starts a new pass over one epoch's batches.
  using CursorFactory = std::function<std::shared_ptr<BatchCursor>()>;
  CursorFactory plan_epoch(std::int64_t epoch, std::optional<std::int64_t> first_batch) const;
  // These forward to `BatchCursor`, whose definition is private to loader.cpp.
  static const std::vector<Tensor>& get(BatchCursor& cursor);
  static void advance(BatchCursor& cursor);
  static bool has_ended(BatchCursor& cursor);

 private:
  friend class data::BatchScope;
  std::shared_ptr<BatchPlan> plan_;
};

}  // namespace detail

namespace data {

/// Makes batches from a dataset, in a sampler's order. Each sample has `N` tensors.
///
///     for (const auto& [x, y] : loader.epoch(e)) ...
///
/// Every rank gets `size()` batches, so no rank is left waiting for one that has finished. If the
/// batch size does not divide the samples, the last batch is short, and may be empty on some ranks.
///
/// The loader tells dropout, random tensors and `DistributedDataParallel` which batch it has handed
/// out. If a step reads from several loaders, a `BatchScope` says which batch is meant.
template <std::size_t N = 2>
class DataLoader : public detail::LoaderBase {
 public:
  /// This rank's rows of a batch. The first dimension of each tensor counts the samples.
  using Batch = std::array<Tensor, N>;

  /// An input iterator over the batches of an epoch. Copies share one position.
  class Iterator {
   public:
    using value_type = Batch;                ///< What `*` returns.
    using difference_type = std::ptrdiff_t;  ///< Required of every standard iterator.

    /// Returns the current batch, and fetches it first if need be. The result is a value, so it may
    /// outlive the iterator, and it is const so that `auto&` can bind to it. Throws whatever the
    /// dataset threw for this batch, or an `Error` if the epoch has ended.
    const Batch operator*() const {
      Batch batch;
      std::ranges::copy(get(*cursor_), batch.begin());
      return batch;
    }
    /// Moves to the next batch. This fetches nothing, so skipping a batch is cheap.
    Iterator& operator++() {
      advance(*cursor_);
      return *this;
    }
    /// Moves to the next batch, and returns nothing.
    void operator++(int) { ++*this; }
    /// Whether the epoch has ended. If it has, the loader's position moves to the next epoch.
    bool operator==(std::default_sentinel_t /*end*/) const { return has_ended(*cursor_); }

   private:
    friend class DataLoader;
    explicit Iterator(std::shared_ptr<detail::BatchCursor> cursor) : cursor_(std::move(cursor)) {}

    std::shared_ptr<detail::BatchCursor> cursor_;
  };

  /// The batches of one epoch, as a range.
  class Epoch {
   public:
    /// Starts a new pass over the batches.
    Iterator begin() const { return Iterator(make_cursor_()); }
    /// The sentinel that an iterator equals after the last batch.
    std::default_sentinel_t end() const { return {}; }

   private:
    friend class DataLoader;
    explicit Epoch(CursorFactory make_cursor) : make_cursor_(std::move(make_cursor)) {}

    CursorFactory make_cursor_;
  };

  /// Takes the dataset and the sampler by value or as a `shared_ptr`, and keeps them alive. Throws
  /// if a pointer is null, if an option is out of range, if both batch sizes are given, if
  /// `drop_last` leaves no batch, or if one of the library's samplers has another size than the
  /// dataset.
  DataLoader(const detail::ValueOrShared<Dataset<N>>& dataset,
             detail::ValueOrShared<Sampler> sampler, const DataLoaderOptions& options = {})
      : LoaderBase(
            [samples = dataset.pointer](std::span<const std::int64_t> indices) {
              const Batch batch = samples->get_batch(indices);
              return std::vector<Tensor>(batch.begin(), batch.end());
            },
            dataset.pointer->size(), dataset.pointer->subset_digest(), std::move(sampler.pointer),
            options) {}

  /// A loader whose batches are made by `collate`, such as `pad_collate`, instead of by stacking.
  /// It takes a `std::vector` of one or more samples, and returns a `Batch` with a row for each. A
  /// batch may have more tensors than a sample. `collate` must be safe to call from several
  /// threads.
  ///
  /// Each rank reads and collates the whole global batch, and keeps its own rows. So all ranks pad
  /// to the length that one rank would. Throws as the constructor above does.
  template <class D, class Collate>
  DataLoader(D dataset, detail::ValueOrShared<Sampler> sampler, const DataLoaderOptions& options,
             Collate collate)
      : DataLoader(
            detail::ValueOrShared<Dataset<detail::kSampleSize<D>>>(std::move(dataset)).pointer,
            std::move(collate), std::move(sampler.pointer), options) {}

  /// The batches of epoch number `epoch`, starting at `first_batch` if that is given. The range may
  /// outlive the loader. Throws if either number is out of range, if the sampler gives an index
  /// that the dataset lacks, or if the loader has just been restored to a different epoch.
  Epoch epoch(std::int64_t epoch, std::optional<std::int64_t> first_batch = {}) const {
    return Epoch(plan_epoch(epoch, first_batch));
  }

 private:
  template <std::size_t M, class Collate>
  DataLoader(const std::shared_ptr<const Dataset<M>>& dataset, Collate collate,
             std::shared_ptr<const Sampler> sampler, const DataLoaderOptions& options)
      : LoaderBase(
            [dataset, collate = std::move(collate)](std::span<const std::int64_t> indices) {
              const auto samples = dataset->read_rows(
                  indices, dataset->make_row_reader({indices.begin(), indices.end()}, false));
              const Batch batch = collate(samples);
              return detail::rows_of_collated(batch, std::ssize(samples), std::ssize(indices));
            },
            dataset->size(), dataset->subset_digest(), std::move(sampler), options,
            /*collates=*/true) {}
};

/// Deduces `N` from the dataset.
template <class D, class S>
DataLoader(D, S, const DataLoaderOptions& = {}) -> DataLoader<detail::kSampleSize<D>>;
/// Deduces `N` from what the collate function returns.
template <class D, class S, class Collate>
DataLoader(D, S, const DataLoaderOptions&, Collate)
    -> DataLoader<std::tuple_size_v<std::invoke_result_t<
        const Collate&, const std::vector<std::array<Tensor, detail::kSampleSize<D>>>&>>>;

}  // namespace data
}  // namespace lockstep
