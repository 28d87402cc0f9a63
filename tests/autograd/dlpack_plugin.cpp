// dlpack_peer.py loads this library into PyTorch's process.

#include <lockstep/autograd/grad.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/dlpack.hpp>

using namespace lockstep;

/// Doubles the tensor in place, and returns the gradient of the sum of its cubes.
extern "C" DLManagedTensor* double_and_differentiate(DLManagedTensor* managed) {
  const Tensor x = from_dlpack(managed);
  x *= 2;
  x.requires_grad_();
  return to_dlpack(autograd::grad((x * x * x).sum(), {x})[0]);
}
