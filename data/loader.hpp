#pragma once

#include <functional>
#include <iterator>
#include <memory>
#include <optional>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/data/dataset.hpp>
#include <lockstep/data/owned.hpp>
#include <lockstep/data/sampler.hpp>

namespace lockstep {
namespace data {

/// Give one of the two batch sizes. With neither, a batch is one sample per rank.
struct DataLoaderOptions {
  std::optional<std::int64_t> batch_size = {};  ///< Rows per rank.
  bool drop_last = false;                       ///< Leave out a last global batch that is short.
  /// Rows over all ranks, which need not divide it. Training then does not depend on their number.
  std::optional<std::int64_t> global_batch_size = {};
  /// Where batches go. By default they stay where they are. The next batch travels to a GPU while
  /// this one is in use.
  std::optional<Device> device = {};
  /// Threads that fetch batches ahead of use. The order and the values stay the same, and an
  /// exception comes out at the batch that it belongs to.
  int num_workers = 0;
  int prefetch_factor = 2;  ///< Batches ahead, for each worker.
};

/// How far a loader has got. Batches that were only prefetched do not count.
struct LoaderPosition {
  std::int64_t epoch = 0;
  std::int64_t samples = 0;  ///< Of that epoch, handed out by all ranks together.

  bool operator==(const LoaderPosition&) const = default;
};

}  // namespace data

namespace detail {

class BatchPlan;
class BatchCursor;

/// The part of DataLoader that does not depend on the number of tensors in a sample.
class LoaderBase {
 public:
  /// The number of batches in an epoch.
  std::int64_t size() const;

  data::LoaderPosition position() const;
  /// Moves the position on to the next epoch. A loop that runs out does that by itself; call this
  /// after one that you leave early for good, or a checkpoint would resume inside it.
  void end_epoch() const;
  /// The position, and what it refers to. Once it is loaded, `epoch(position().epoch)` goes on from
  /// there, with each remaining sample once, whatever the ranks and the batch size are now.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 protected:
  using Fetch = std::function<std::vector<Tensor>(std::span<const std::int64_t>)>;
  LoaderBase(Fetch fetch, std::int64_t dataset_size, std::shared_ptr<const data::Sampler> sampler,
             const data::DataLoaderOptions& options);

  /// One epoch's batches. Each call of the result starts a pass over them.
  using Start = std::function<std::shared_ptr<BatchCursor>()>;
  Start open(std::int64_t epoch, std::optional<std::int64_t> first_batch) const;
  static const std::vector<Tensor>& look(BatchCursor& cursor);
  static void advance(BatchCursor& cursor);
  static bool has_ended(BatchCursor& cursor);

 private:
  std::shared_ptr<BatchPlan> plan_;
};

}  // namespace detail

namespace data {

/// Makes batches of a dataset in a sampler's order:
///
///     for (const auto& [x, y] : loader.epoch(e)) ...
///
/// Every rank gets `size()` batches, so none waits for a rank that has finished. Where the samples
/// do not divide, the last batch is short, and on some ranks it may have no rows.
template <std::size_t N = 2>
class DataLoader : public detail::LoaderBase {
 public:
  using Batch = std::array<Tensor, N>;

  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    /// A batch is fetched when it is first looked at, so advancing past it costs nothing. It is
    /// returned by value, to outlive the iterator, and const, so that `auto&` binds to it too.
    const Batch operator*() const {
      Batch batch;
      std::ranges::copy(look(*cursor_), batch.begin());
      return batch;
    }
    Iterator& operator++() {
      advance(*cursor_);
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return has_ended(*cursor_); }

   private:
    friend class DataLoader;
    explicit Iterator(std::shared_ptr<detail::BatchCursor> cursor) : cursor_(std::move(cursor)) {}

    std::shared_ptr<detail::BatchCursor> cursor_;
  };

  class Epoch {
   public:
    Iterator begin() const { return Iterator(start_()); }
    std::default_sentinel_t end() const { return {}; }

   private:
    friend class DataLoader;
    explicit Epoch(Start start) : start_(std::move(start)) {}

    Start start_;
  };

  DataLoader(const detail::Owned<Dataset<N>>& dataset, detail::Owned<Sampler> sampler,
             const DataLoaderOptions& options = {})
      : LoaderBase(
            [samples = dataset.pointer](std::span<const std::int64_t> indices) {
              const Batch batch = samples->get_batch(indices);
              return std::vector<Tensor>(batch.begin(), batch.end());
            },
            dataset.pointer->size(), std::move(sampler.pointer), options) {}

  /// The batches of that epoch, from `first_batch` on. The range may outlive the loader.
  Epoch epoch(std::int64_t epoch, std::optional<std::int64_t> first_batch = {}) const {
    return Epoch(open(epoch, first_batch));
  }
};

template <class D, class S>
DataLoader(D, S, const DataLoaderOptions& = {}) -> DataLoader<detail::kSampleSize<D>>;

}  // namespace data
}  // namespace lockstep
