#pragma once

/// \file
/// Datasets that are made from another dataset: subsets, random splits and transforms.

#include <functional>

#include <lockstep/data/dataset.hpp>
#include <lockstep/data/value_or_shared.hpp>

namespace lockstep {

namespace detail {
/// The sample indices of each subset that `random_split` makes.
std::vector<std::vector<std::int64_t>> split_indices(std::int64_t size,
                                                     const std::vector<double>& lengths,
                                                     std::uint64_t seed);
}  // namespace detail

namespace data {

/// A dataset whose sample i is sample `indices[i]` of a source dataset.
template <std::size_t N = 2>
class Subset final : public Dataset<N> {
 public:
  /// One sample, or a batch of them.
  using Sample = std::array<Tensor, N>;

  /// Takes the source by value or as a `shared_ptr`, and keeps it alive. Throws if an index is out
  /// of range.
  Subset(detail::ValueOrShared<Dataset<N>> dataset, std::vector<std::int64_t> indices)
      : source_(std::move(dataset.pointer)), indices_(std::move(indices)) {
    for (const std::int64_t index : indices_)
      detail::require_index("Subset", index, source_->size());
  }

  /// The samples' indices in the source.
  const std::vector<std::int64_t>& indices() const { return indices_; }
  /// The number of indices.
  std::int64_t size() const override { return std::ssize(indices_); }
  /// The subset's sample `index`. Throws if it is out of range.
  Sample get(std::int64_t index) const override { return source_->get(source_index(index)); }
  /// Fetches the samples with one call of the source's `get_batch`. Throws if one is out of range.
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    std::vector<std::int64_t> chosen(indices.begin(), indices.end());
    for (std::int64_t& index : chosen) index = source_index(index);
    return source_->get_batch(chosen);
  }

 private:
  std::int64_t source_index(std::int64_t index) const {
    detail::require_index("Subset", index, size());
    return indices_[index];
  }

  std::shared_ptr<const Dataset<N>> source_;
  std::vector<std::int64_t> indices_;
};

/// Deduces `N` from the source.
template <class D>
Subset(D, std::vector<std::int64_t>) -> Subset<detail::kSampleSize<D>>;

/// The options of `random_split`.
struct RandomSplitOptions {
  std::uint64_t seed = 0;  ///< The seed of the split. Give every rank the same one.
};

/// Divides the samples at random into one subset for each of `lengths`. These are either counts
/// that add up to the dataset's size or fractions that add up to 1; anything else throws. The split
/// is the one that PyTorch makes with a generator of the same seed.
template <class D, std::size_t N = detail::kSampleSize<D>>
std::vector<Subset<N>> random_split(D dataset, const std::vector<double>& lengths,
                                    const RandomSplitOptions& options = {}) {
  const detail::ValueOrShared<Dataset<N>> whole(std::move(dataset));
  std::vector<Subset<N>> parts;
  for (auto& indices : detail::split_indices(whole.pointer->size(), lengths, options.seed))
    parts.emplace_back(whole, std::move(indices));
  return parts;
}

/// A dataset that passes each sample of a source dataset through a function.
template <std::size_t N = 2>
class Transformed final : public Dataset<N> {
 public:
  /// One sample, or a batch of them.
  using Sample = std::array<Tensor, N>;

  /// Takes the source by value or as a `shared_ptr`, and keeps it alive. `transform` gets a copy of
  /// each sample, which it may change in place. It must be safe to call from several threads.
  Transformed(detail::ValueOrShared<Dataset<N>> dataset, std::function<Sample(Sample)> transform)
      : source_(std::move(dataset.pointer)), transform_(std::move(transform)) {}

  /// The size of the source.
  std::int64_t size() const override { return source_->size(); }
  /// The transform of the source's sample `index`.
  Sample get(std::int64_t index) const override {
    Sample sample = source_->get(index);
    // Copy the sample, so that a transform that works in place leaves the source as it was.
    for (Tensor& tensor : sample) tensor = tensor.clone();
    return transform_(std::move(sample));
  }

 private:
  std::shared_ptr<const Dataset<N>> source_;
  std::function<Sample(Sample)> transform_;
};

/// Deduces `N` from the source.
template <class D, class Transform>
Transformed(D, Transform) -> Transformed<detail::kSampleSize<D>>;

}  // namespace data
}  // namespace lockstep
