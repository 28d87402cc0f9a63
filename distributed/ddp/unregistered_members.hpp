#pragma once

#include <optional>
#include <span>

#include <lockstep/autograd/tensor_version.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::detail {

/// Returns whether one of this rank's optimizers holds the leaf `parameter`.
bool is_in_optimizer(const Tensor& parameter);

/// Finds the parameters that a wrapped module uses but has not registered. Such a parameter is
/// missing from `parameters()`, so it is usually never trained. Nothing here communicates.
///
/// That is an error only if the parameter gets gradients, so a frozen teacher is no error. Nor is a
/// model that the loss uses outside the wrapped module.
class UnregisteredMembers {
 public:
  /// Finds the modules that are data members of `module` or of its children.
  explicit UnregisteredMembers(const nn::Module& module);

  /// Finds the leaves that a forward has used besides its inputs, such as those of the layers in a
  /// `std::vector`. It looks only at calls 1, 2, 4, 8 and so on.
  void watch_forward(const Tensor& output, std::span<const Tensor> inputs);
  /// Throws if a member has had a gradient, and a step has since changed the model but not the
  /// member, which no optimizer holds. Call it after each backward.
  void require_trained();

 private:
  struct Member {
    std::string name;
    std::weak_ptr<TensorImpl> tensor;
    TensorVersion old_gradient;
    /// The member's version and the model's at the time of its first new gradient.
    std::optional<std::pair<TensorVersion, std::uint64_t>> before_step = {};
  };

  void add(const std::string& name, const Tensor& tensor);
  std::uint64_t model_version() const;

  std::vector<Tensor> registered_;
  std::vector<Member> members_;
  std::uint64_t forwards_ = 0;
};

}  // namespace lockstep::detail
