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

/// The indices of a `Subset`.
class SubsetIndices {
 public:
  /// Throws unless all lie below `source_size`.
  SubsetIndices(std::vector<std::int64_t> indices, std::int64_t source_size,
                std::uint64_t source_digest);

  const std::vector<std::int64_t>& all() const { return indices_; }
  /// A hash of the indices and the source's digest, which is never 0.
  std::uint64_t digest() const { return digest_; }
  /// The source's indices of the subset's samples `chosen`. Throws if one is out of range.
  std::vector<std::int64_t> in_source(std::span<const std::int64_t> chosen) const;
  /// While a loader fetches the samples `chosen`, gives new random numbers to those that repeat an
  /// earlier sample of the subset.
  void mark_repeats(std::span<const std::int64_t> chosen) const;

 private:
  std::vector<std::int64_t> indices_;
  std::vector<std::uint32_t> repeats_;
  std::uint64_t digest_;
};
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
      : source_(std::move(dataset)),
        indices_(std::move(indices), source().size(), source().subset_digest()) {}

  /// The samples' indices in the source.
  const std::vector<std::int64_t>& indices() const { return indices_.all(); }
  /// The number of indices.
  std::int64_t size() const override { return std::ssize(indices()); }
  /// The subset's sample `index`. Throws if it is out of range.
  Sample get(std::int64_t index) const override {
    detail::require_index("Subset", index, size());
    return source().get(indices()[index]);
  }
  /// Fetches the samples with one call of the source's `get_batch`. Throws if one is out of range.
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    const std::vector<std::int64_t> chosen = indices_.in_source(indices);
    indices_.mark_repeats(indices);
    return source().get_batch(chosen);
  }

 private:
  const Dataset<N>& source() const { return *source_.pointer; }
  std::uint64_t subset_digest() const override { return indices_.digest(); }
  typename Dataset<N>::RowReader make_row_reader(std::vector<std::int64_t> indices,
                                                 bool /*as_batch*/) const override {
    return source().make_row_reader(indices_.in_source(indices), source_.overrides_get_batch);
  }

  detail::ValueOrShared<Dataset<N>> source_;
  detail::SubsetIndices indices_;
};

/// Deduces `N` from the source.
template <class D>
Subset(D, std::vector<std::int64_t>) -> Subset<detail::kSampleSize<D>>;

/// The options of `random_split`.
struct RandomSplitOptions {
  std::uint64_t seed = 0;  ///< The seed of the split. All ranks must give the same one.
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
      : source_(std::move(dataset)), transform_(std::move(transform)) {}

  /// The size of the source.
  std::int64_t size() const override { return source().size(); }
  /// The transform of the source's sample `index`.
  Sample get(std::int64_t index) const override { return apply(source().get(index)); }
  /// The transforms of the samples at `indices`, stacked. If the class that the source was passed
  /// as overrides `get_batch`, one call of that fetches them all.
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    return this->collate_rows(indices, make_row_reader({indices.begin(), indices.end()}, false));
  }

 private:
  const Dataset<N>& source() const { return *source_.pointer; }
  std::uint64_t subset_digest() const override { return source().subset_digest(); }
  typename Dataset<N>::RowReader make_row_reader(std::vector<std::int64_t> indices,
                                                 bool /*as_batch*/) const override {
    return [this, read = source().make_row_reader(std::move(indices), source_.overrides_get_batch)](
               std::size_t row) { return apply(read(row)); };
  }

  Sample apply(Sample sample) const {
    // Copy the sample, so that a transform that works in place leaves the source as it was.
    for (Tensor& tensor : sample) tensor = tensor.clone();
    return transform_(std::move(sample));
  }

  detail::ValueOrShared<Dataset<N>> source_;
  std::function<Sample(Sample)> transform_;
};

/// Deduces `N` from the source.
template <class D, class Transform>
Transformed(D, Transform) -> Transformed<detail::kSampleSize<D>>;

}  // namespace data
}  // namespace lockstep
