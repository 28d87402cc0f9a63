#pragma once

// Making and recognising channels-last images, without running a convolution.

#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/channels_last.hpp>

namespace test {

/// Returns contiguous `images` laid out as a convolution returns them. It is differentiable.
inline lockstep::Tensor as_if_convolved(const lockstep::Tensor& images) {
  using namespace lockstep::detail;
  return record_linear("as_if_convolved", images, &to_channels_last, std::identity{});
}

/// Whether `images` are laid out as a convolution returns them.
inline bool stays_channels_last(const lockstep::Tensor& images) {
  return lockstep::detail::keeps_channels_last(lockstep::detail::array_of("test", images));
}

}  // namespace test
