#pragma once

// A module that is made before `dist::run` exists in every process, but only the ranks train their
// copies. The supervisor's copy is then stale, and using it after the job is an error.

#include <span>

#include <lockstep/autograd/tensor_version.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::detail {

/// The parameters and buffers of all modules that exist before a job. Every process has run the
/// same code up to then, so all list the same tensors in the same order.
class TensorsBeforeJob {
 public:
  TensorsBeforeJob();

  /// Sets a bit of `changed` for each tensor that has been written to since. Rank 0 calls it.
  void record_changes(std::span<std::uint8_t> changed) const;
  /// Marks the tensors of those bits as stale, until something writes to them. The supervisor calls
  /// it.
  void mark_stale(std::span<const std::uint8_t> changed) const;

 private:
  std::vector<std::pair<Tensor, TensorVersion>> tensors_;
};

/// Throws if `tensor` is stale.
void require_up_to_date(const char* op, const std::string& name, const Tensor& tensor);

}  // namespace lockstep::detail
