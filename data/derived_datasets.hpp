#pragma once

// Datasets made from other datasets, which they own, given by value or as a `shared_ptr`.

#include <functional>

#include <lockstep/data/dataset.hpp>
#include <lockstep/data/owned.hpp>

namespace lockstep {

namespace detail {
void require_index(const char* dataset, std::int64_t index, std::int64_t size);
std::vector<std::vector<std::int64_t>> random_parts(std::int64_t size,
                                                    const std::vector<double>& lengths,
                                                    std::uint64_t seed);
}  // namespace detail

namespace data {

/// Sample i is the other dataset's sample `indices[i]`.
template <std::size_t N = 2>
class Subset final : public Dataset<N> {
 public:
  using Sample = std::array<Tensor, N>;

  Subset(detail::Owned<Dataset<N>> dataset, std::vector<std::int64_t> indices)
      : whole_(std::move(dataset.pointer)), indices_(std::move(indices)) {
    for (const std::int64_t index : indices_)
      detail::require_index("Subset", index, whole_->size());
  }

  const std::vector<std::int64_t>& indices() const { return indices_; }
  std::int64_t size() const override { return std::ssize(indices_); }
  Sample get(std::int64_t index) const override { return whole_->get(in_whole(index)); }
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    std::vector<std::int64_t> chosen(indices.begin(), indices.end());
    for (std::int64_t& index : chosen) index = in_whole(index);
    return whole_->get_batch(chosen);
  }

 private:
  std::int64_t in_whole(std::int64_t index) const {
    detail::require_index("Subset", index, size());
    return indices_[index];
  }

  std::shared_ptr<const Dataset<N>> whole_;
  std::vector<std::int64_t> indices_;
};

template <class D>
Subset(D, std::vector<std::int64_t>) -> Subset<detail::kSampleSize<D>>;

struct RandomSplitOptions {
  std::uint64_t seed = 0;  ///< The same on every rank, so that all make the same split.
};

/// Deals the samples into subsets. `lengths` are counts that add up to the size, or shares that add
/// up to 1. The split is PyTorch's with a generator of that seed.
template <class D, std::size_t N = detail::kSampleSize<D>>
std::vector<Subset<N>> random_split(D dataset, const std::vector<double>& lengths,
                                    const RandomSplitOptions& options = {}) {
  const detail::Owned<Dataset<N>> whole(std::move(dataset));
  std::vector<Subset<N>> parts;
  for (auto& indices : detail::random_parts(whole.pointer->size(), lengths, options.seed))
    parts.emplace_back(whole, std::move(indices));
  return parts;
}

/// Each sample goes through `transform`, which must be safe to call from several threads.
template <std::size_t N = 2>
class Transformed final : public Dataset<N> {
 public:
  using Sample = std::array<Tensor, N>;

  Transformed(detail::Owned<Dataset<N>> dataset, std::function<Sample(Sample)> transform)
      : source_(std::move(dataset.pointer)), transform_(std::move(transform)) {}

  std::int64_t size() const override { return source_->size(); }
  Sample get(std::int64_t index) const override {
    Sample sample = source_->get(index);
    // A change in place must not reach the stored samples.
    for (Tensor& part : sample) part = part.clone();
    return transform_(std::move(sample));
  }

 private:
  std::shared_ptr<const Dataset<N>> source_;
  std::function<Sample(Sample)> transform_;
};

template <class D, class Transform>
Transformed(D, Transform) -> Transformed<detail::kSampleSize<D>>;

}  // namespace data
}  // namespace lockstep
