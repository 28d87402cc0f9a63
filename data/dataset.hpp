#pragma once

/// \file
/// The interface of a dataset, and a dataset made of the rows of tensors.

#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
void require_equal_rows(std::span<const Tensor> tensors);
void require_index(const char* dataset, std::int64_t index, std::int64_t size);
void require_samples(std::int64_t size);
/// While a loader fetches a batch, seeds this thread's generator for sample `index`. At any other
/// time it does nothing.
void seed_for_sample(std::int64_t index);
Tensor stack_samples(const std::vector<Tensor>& samples, std::span<const std::int64_t> indices);
Tensor gather_rows(const Tensor& tensor, std::span<const std::int64_t> rows);
}  // namespace detail

namespace data {

/// A numbered collection of samples. Each sample has `N` tensors, such as features and a label. To
/// write a dataset, derive from this class and override `size` and `get`. Both must be safe to call
/// from several threads.
///
/// When a loader calls `get`, the random numbers that it draws depend only on the seed, the epoch
/// and the sample. They do not depend on the number of ranks or workers.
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
  virtual Sample get_batch(std::span<const std::int64_t> indices) const {
    std::array<std::vector<Tensor>, N> fields;
    const auto fetch = [&](std::int64_t index) {
      detail::seed_for_sample(index);
      const Sample sample = get(index);
      for (std::size_t i = 0; i < N; ++i) fields[i].push_back(sample[i]);
    };
    for (const std::int64_t index : indices) fetch(index);
    if (indices.empty()) {
      detail::require_samples(size());
      fetch(0);  // An empty batch takes its shapes and dtypes from this sample.
    }
    Sample batch;
    for (std::size_t i = 0; i < N; ++i) batch[i] = detail::stack_samples(fields[i], indices);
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
