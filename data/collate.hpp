#pragma once

/// \file
/// Makes a batch of samples that differ in length. `DataLoader` takes such a collate function.

#include <array>
#include <vector>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
/// Stacks scalars, and gives any other tensors to `pad_sequence`.
Tensor pad_or_stack(const std::vector<Tensor>& tensors, Scalar padding_value);
}  // namespace detail

namespace data {

/// Stacks tensors of shapes [L, ...] into [count, longest L, ...], and fills the end of the shorter
/// ones with `padding_value`. This is PyTorch's `pad_sequence` with `batch_first`. Throws if there
/// are none, if one is a scalar, or if they differ in dtype or in any later dimension.
Tensor pad_sequence(const std::vector<Tensor>& sequences, Scalar padding_value = 0);

/// Returns tensor number `index` of each sample. Throws `std::out_of_range` unless it is below `N`.
template <std::size_t N>
std::vector<Tensor> field(const std::vector<std::array<Tensor, N>>& samples, std::size_t index) {
  std::vector<Tensor> tensors;
  tensors.reserve(samples.size());
  for (const auto& sample : samples) tensors.push_back(sample.at(index));
  return tensors;
}

/// Returns a collate function that calls `pad_sequence` for each of a sample's tensors, with the
/// padding value in the same place. Scalars, such as labels, are only stacked. For tokens and their
/// targets, write `pad_collate(0, -100)`, since `cross_entropy` ignores the target -100.
template <std::convertible_to<Scalar>... Values>
auto pad_collate(Values... padding_values) {
  using Sample = std::array<Tensor, sizeof...(Values)>;
  return [values = std::array{Scalar(padding_values)...}](const std::vector<Sample>& samples) {
    Sample batch;
    for (std::size_t i = 0; i < batch.size(); ++i)
      batch[i] = detail::pad_or_stack(field(samples, i), values[i]);
    return batch;
  };
}

}  // namespace data
}  // namespace lockstep
