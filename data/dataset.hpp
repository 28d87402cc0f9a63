#pragma once

/// \file
/// The interface of a dataset, and a dataset made of the rows of tensors.

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/tensor.hpp>
#include <lockstep/data/collate.hpp>

namespace lockstep {

namespace detail {
void require_equal_rows(std::span<const Tensor> tensors);
void require_index(const char* dataset, std::int64_t index, std::int64_t size);
void require_samples(std::int64_t size);
/// Calls `read`. While a loader fetches a batch, `read` draws the random numbers of sample `index`,
/// which is the batch's row `row`.
void run_for_sample(std::int64_t index, std::size_t row, const std::function<void()>& read);
/// Calls `read`, and gives its samples other random numbers than they get outside it.
void run_with_other_seeds(const std::function<void()>& read);
Tensor stack_samples(const std::vector<Tensor>& samples, std::span<const std::int64_t> indices);
Tensor gather_rows(const Tensor& tensor, std::span<const std::int64_t> rows);
}  // namespace detail

namespace data {

template <std::size_t N>
class DataLoader;
template <std::size_t N>
class Subset;
template <std::size_t N>
class Transformed;

/// A numbered collection of samples. Each sample has `N` tensors, such as features and a label. To
/// write a dataset, derive from this class and override `size` and `get`. Both must be safe to call
/// from several threads.
///
/// When a loader calls `get`, the random numbers that it draws depend only on the seed, the epoch
/// and the sample. They do not depend on the number of ranks or workers. A sample that comes twice
/// in an epoch gets new numbers the second time.
template <std::size_t N = 2>
class Dataset {
 public:
  /// One sample, or a batch of them.
  using Sample = std::array<Tensor, N>;

  virtual ~Dataset() = default;

  /// The number of samples.
  virtual std::int64_t size() const = 0;
  /// Sample number `index`, which lies in `[0, size())`.
  virtual Sample get(std::int64_t index) const = 0;

  /// The samples at `indices`, stacked along a new first dimension. Throws if they differ in shape
  /// or dtype. Override it if a whole batch can be fetched faster than its samples. For no indices,
  /// an override must return tensors that have no rows, and the usual sizes in other dimensions.
  ///
  /// A random tensor that an override draws must have the samples as its first dimension, or the
  /// option `per_sample = false`. Any other throws if several ranks share the batch.
  virtual Sample get_batch(std::span<const std::int64_t> indices) const {
    return collate_rows(indices, [&](std::size_t row) { return get(indices[row]); });
  }

 private:
  template <std::size_t>
  friend class DataLoader;
  friend class Subset<N>;
  friend class Transformed<N>;

  /// Returns the sample in one row of a batch.
  using RowReader = std::function<Sample(std::size_t row)>;

  /// A hash of the indices of the `Subset`s that this dataset is made of, or 0 if there are none.
  virtual std::uint64_t subset_digest() const { return 0; }

  /// Returns a reader of the samples at `indices`. They come from one call of `get_batch` if
  /// `as_batch` is set. Otherwise each comes from `get`, and so they may differ in shape.
  virtual RowReader make_row_reader(std::vector<std::int64_t> indices, bool as_batch) const {
    if (!as_batch || indices.empty())
      return [this, indices = std::move(indices)](std::size_t row) { return get(indices[row]); };
    Sample batch;
    // The caller goes on to draw for each sample, and must not get the same numbers again.
    detail::run_with_other_seeds([&] { batch = get_batch(indices); });
    return [batch](std::size_t row) {
      Sample sample = batch;
      for (Tensor& tensor : sample) tensor = tensor[static_cast<std::int64_t>(row)];
      return sample;
    };
  }

  /// Reads each row with the random numbers of its sample. For no indices it reads sample 0, from
  /// which an empty batch takes its shapes and dtypes.
  std::vector<Sample> read_rows(std::span<const std::int64_t> indices,
                                const RowReader& read) const {
    std::vector<Sample> samples;
    samples.reserve(indices.size());
    const std::function<void()> add_row = [&] {
      samples.push_back(indices.empty() ? get(0) : read(samples.size()));
    };
    for (std::size_t row = 0; row < indices.size(); ++row)
      detail::run_for_sample(indices[row], row, add_row);
    if (indices.empty()) {
      detail::require_samples(size());
      detail::run_for_sample(0, 0, add_row);
    }
    return samples;
  }

  /// Reads the rows, and stacks them.
  Sample collate_rows(std::span<const std::int64_t> indices, const RowReader& read) const {
    const std::vector<Sample> samples = read_rows(indices, read);
    Sample batch;
    for (std::size_t i = 0; i < N; ++i)
      batch[i] = detail::stack_samples(field(samples, i), indices);
    return batch;
  }
};

/// A dataset whose sample i is row i of each of `N` tensors. The class is final because `get_batch`
/// does not call `get`, so an override of `get` would be ignored. To change the samples, wrap the
/// dataset in `Transformed`.
template <std::size_t N = 2>
class TensorDataset final : public Dataset<N> {
 public:
  /// One sample, or a batch of them.
  using Sample = std::array<Tensor, N>;

  /// Shares the tensors' elements, but not their autograd history. Throws unless all the tensors
  /// have the same number of rows.
  template <std::same_as<Tensor>... Tensors>
    requires(sizeof...(Tensors) == N)
  explicit TensorDataset(const Tensors&... tensors) : tensors_{tensors.detach()...} {
    detail::require_equal_rows(tensors_);
  }

  /// The number of rows in each tensor.
  std::int64_t size() const override { return tensors_[0].size(0); }

  /// A view of row `index` of each tensor. Throws if there is no such row.
  Sample get(std::int64_t index) const override {
    Sample sample;
    for (std::size_t i = 0; i < N; ++i) sample[i] = tensors_[i][index];
    return sample;
  }

  /// A copy of the rows at `indices` of each tensor. Throws if an index is out of range.
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    Sample batch;
    for (std::size_t i = 0; i < N; ++i) batch[i] = detail::gather_rows(tensors_[i], indices);
    return batch;
  }

  /// A dataset with the same samples on `device`. Its batches are then gathered on that device.
  TensorDataset to(Device device) const {
    TensorDataset moved = *this;
    for (Tensor& tensor : moved.tensors_) tensor = tensor.to(device);
    return moved;
  }

 private:
  Sample tensors_;
};

/// Deduces `N` from the number of tensors.
template <std::same_as<Tensor>... Tensors>
TensorDataset(const Tensors&...) -> TensorDataset<sizeof...(Tensors)>;

}  // namespace data
}  // namespace lockstep
