#pragma once

// The ops that the `ops` section of `./run bench` times, and their inputs. peers/torch_ops.py has
// the same in PyTorch.

#include <lockstep/lockstep.hpp>

namespace bench {

/// How the first input of an op lies in memory.
enum class Order : std::uint8_t {
  Contiguous,
  Transposed,  ///< A matrix is column-major, and images are channels-last.
  Broadcast    ///< One slice is repeated along the first dimension.
};

/// The inputs of every op, for one size and one order.
struct Inputs {
  Inputs(bool is_large, Order order);

  std::int64_t rows, columns;
  std::vector<lockstep::Tensor> leaves;  ///< All that require a gradient.

  // These lie in the given order.
  lockstep::Tensor x, positive, flags, signs, images, sequences, queries;
  // These are contiguous.
  lockstep::Tensor y, weight, bias, kernel, channel_scale, channel_shift, keys, values;
  lockstep::Tensor probabilities, target, mask, labels, row_index, element_index;
  std::unique_ptr<lockstep::nn::Layer> batch_norm1d, batch_norm2d;
};

struct Op {
  const char* name;
  lockstep::Tensor (*run)(const Inputs& in);
};

const std::vector<Op>& all_ops();

}  // namespace bench
