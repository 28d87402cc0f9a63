#pragma once

#include <iterator>
#include <memory>
#include <optional>

#include <lockstep/data/dataset.hpp>
#include <lockstep/data/sampler.hpp>

namespace lockstep {
namespace data {

/// Give one of the two batch sizes. With neither, a batch is one sample per rank.
struct DataLoaderOptions {
  std::optional<std::int64_t> batch_size = {};  ///< Rows per rank.
  bool drop_last = false;                       ///< Leave out a last global batch that is short.
  /// Rows over all ranks, which need not divide it. Training then does not depend on their number.
  std::optional<std::int64_t> global_batch_size = {};
  std::optional<Device> device = {};  ///< Where batches go. By default they stay where they are.
};

}  // namespace data

namespace detail {

/// Which samples this rank gets in which batch: a sampler's order is cut into global batches, and
/// each is dealt out like cards.
class BatchPlan {
 public:
  BatchPlan(std::shared_ptr<const data::Sampler> sampler, std::int64_t dataset_size,
            const data::DataLoaderOptions& options);

  std::int64_t batches() const;
  std::vector<std::int64_t> order(std::int64_t epoch, std::int64_t first_batch) const;
  std::vector<std::int64_t> rows(const std::vector<std::int64_t>& order, std::int64_t batch) const;
  BatchRecord record(std::int64_t epoch, std::int64_t batch) const;

 private:
  std::shared_ptr<const data::Sampler> sampler_;
  std::int64_t dataset_size_;
  std::int64_t global_batch_size_;
  bool drop_last_;
};

[[noreturn]] void refuse_null(const char* what);

/// A dataset or sampler that a loader owns, whether it was given by value or by `shared_ptr`.
template <class Base>
struct Owned {
  template <std::derived_from<Base> Derived>
  Owned(Derived value) : pointer(std::make_shared<Derived>(std::move(value))) {}
  template <class Derived>
    requires std::derived_from<std::remove_const_t<Derived>, Base>
  Owned(std::shared_ptr<Derived> shared) : pointer(std::move(shared)) {
    if (!pointer) refuse_null("dataset or sampler");
  }

  std::shared_ptr<const Base> pointer;
};

template <class D>
inline constexpr std::size_t kSampleSize = std::tuple_size_v<typename D::Sample>;
template <class D>
inline constexpr std::size_t kSampleSize<std::shared_ptr<D>> = kSampleSize<D>;

}  // namespace detail

namespace data {

/// Makes batches of a dataset in a sampler's order:
///
///     for (const auto& [x, y] : loader.epoch(e)) ...
///
/// Every rank gets `size()` batches, so none waits for a rank that has finished. Where the samples
/// do not divide, the last batch is short, and on some ranks it may have no rows.
template <std::size_t N = 2>
class DataLoader {
 public:
  using Batch = std::array<Tensor, N>;
  class Iterator;
  class Epoch;

  DataLoader(detail::Owned<Dataset<N>> dataset, detail::Owned<Sampler> sampler,
             const DataLoaderOptions& options = {})
      : dataset_(std::move(dataset.pointer)),
        plan_(std::move(sampler.pointer), dataset_->size(), options),
        device_(options.device) {}

  /// The number of batches in an epoch.
  std::int64_t size() const { return plan_.batches(); }

  /// The batches of that epoch, from `first_batch` on. The range may outlive the loader.
  Epoch epoch(std::int64_t epoch, std::int64_t first_batch = 0) const {
    return Epoch(*this, epoch, first_batch);
  }

 private:
  std::shared_ptr<const Dataset<N>> dataset_;
  detail::BatchPlan plan_;
  std::optional<Device> device_;
};

template <class D, class S>
DataLoader(D, S, const DataLoaderOptions& = {}) -> DataLoader<detail::kSampleSize<D>>;

template <std::size_t N>
class DataLoader<N>::Epoch {
 public:
  Iterator begin() const { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend class DataLoader;
  friend class Iterator;

  Epoch(const DataLoader& loader, std::int64_t number, std::int64_t first_batch)
      : loader_(loader),
        order_(
            std::make_shared<std::vector<std::int64_t>>(loader.plan_.order(number, first_batch))),
        number_(number),
        first_batch_(first_batch) {}

  DataLoader loader_;
  std::shared_ptr<const std::vector<std::int64_t>> order_;
  std::int64_t number_;
  std::int64_t first_batch_;
};

template <std::size_t N>
class DataLoader<N>::Iterator {
 public:
  using value_type = Batch;
  using difference_type = std::ptrdiff_t;

  /// A batch is fetched when it is first looked at, so advancing past it costs nothing. It is
  /// returned by value, to outlive the iterator, and const, so that `auto&` binds to it too.
  const Batch operator*() const {
    if (batch_) return *batch_;
    const DataLoader& loader = epoch_.loader_;
    Batch batch = loader.dataset_->get_batch(loader.plan_.rows(*epoch_.order_, index_));
    if (loader.device_) {
      for (Tensor& part : batch) part = part.to(*loader.device_);
    }
    if (!record_) record_ = detail::open_batch_record();
    *record_ = loader.plan_.record(epoch_.number_, index_);
    return batch_.emplace(std::move(batch));
  }

  Iterator& operator++() {
    batch_.reset();
    if (++index_ >= epoch_.loader_.size()) record_.reset();
    return *this;
  }
  void operator++(int) { ++*this; }

  bool operator==(std::default_sentinel_t /*end*/) const { return index_ >= epoch_.loader_.size(); }

 private:
  friend class Epoch;
  explicit Iterator(const Epoch& epoch) : epoch_(epoch), index_(epoch.first_batch_) {}

  Epoch epoch_;
  std::int64_t index_;
  mutable std::optional<Batch> batch_;
  mutable std::shared_ptr<detail::BatchRecord> record_;
};

}  // namespace data
}  // namespace lockstep
