#pragma once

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
void require_samples(std::int64_t size);
/// In a loader's fetch, gives this thread the random numbers that belong to that sample.
void seed_for_sample(std::int64_t index);
Tensor stack_samples(const std::vector<Tensor>& parts, std::span<const std::int64_t> indices);
Tensor gather_rows(const Tensor& tensor, std::span<const std::int64_t> rows);
}  // namespace detail

namespace data {

/// Numbered samples of N tensors each, such as features and a label. Derive from it and write
/// `size` and `get`; both must be safe to call from several threads.
///
/// Under a loader, the random numbers that `get` draws depend on the seed, the epoch and the
/// sample, and not on the number of ranks or workers.
template <std::size_t N = 2>
class Dataset {
 public:
  using Sample = std::array<Tensor, N>;

  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;
  virtual Sample get(std::int64_t index) const = 0;

  /// The samples, stacked along a new first dimension. Override it where a whole batch can be
  /// fetched faster. With no indices it must give tensors with no rows, and the usual other sizes.
  virtual Sample get_batch(std::span<const std::int64_t> indices) const {
    std::array<std::vector<Tensor>, N> parts;
    const auto fetch = [&](std::int64_t index) {
      detail::seed_for_sample(index);
      const Sample sample = get(index);
      for (std::size_t i = 0; i < N; ++i) parts[i].push_back(sample[i]);
    };
    for (const std::int64_t index : indices) fetch(index);
    if (indices.empty()) {
      detail::require_samples(size());
      fetch(0);  // Only for its shapes.
    }
    Sample batch;
    for (std::size_t i = 0; i < N; ++i) batch[i] = detail::stack_samples(parts[i], indices);
    return batch;
  }
};

/// Sample i is row i of each tensor. It shares the tensors' elements, and not their history.
/// It is final because its batches do not come from `get`. To change its samples, wrap it in
/// `Transformed`.
template <std::size_t N = 2>
class TensorDataset final : public Dataset<N> {
 public:
  using Sample = std::array<Tensor, N>;

  template <std::same_as<Tensor>... Tensors>
    requires(sizeof...(Tensors) == N)
  explicit TensorDataset(const Tensors&... tensors) : tensors_{tensors.detach()...} {
    detail::require_equal_rows(tensors_);
  }

  std::int64_t size() const override { return tensors_[0].size(0); }

  Sample get(std::int64_t index) const override {
    Sample sample;
    for (std::size_t i = 0; i < N; ++i) sample[i] = tensors_[i][index];
    return sample;
  }

  Sample get_batch(std::span<const std::int64_t> indices) const override {
    Sample batch;
    for (std::size_t i = 0; i < N; ++i) batch[i] = detail::gather_rows(tensors_[i], indices);
    return batch;
  }

  /// The same samples on another device. Batches of a data set on a GPU are gathered there.
  TensorDataset to(Device device) const {
    TensorDataset moved = *this;
    for (Tensor& tensor : moved.tensors_) tensor = tensor.to(device);
    return moved;
  }

 private:
  Sample tensors_;
};

template <std::same_as<Tensor>... Tensors>
TensorDataset(const Tensors&...) -> TensorDataset<sizeof...(Tensors)>;

}  // namespace data
}  // namespace lockstep
