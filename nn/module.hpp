#pragma once

#include <concepts>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/autograd/tensor.hpp>

namespace lockstep {

namespace detail {
struct ModuleAccess;
}

namespace nn {

struct LoadOptions {
  bool strict = true;  ///< If false, names that only one side has are passed over.
};

/// A tree of named parameters, buffers and child modules. Derive from it, register the members in
/// their initialisers, and write a `forward` of any signature:
///
///     struct Net : nn::Module {
///       nn::Linear& fc = add_module("fc", nn::Linear(784, 10));
///       Tensor scale = add_parameter("scale", ones({1}));
///       Tensor forward(const Tensor& x) { return fc(x) * scale; }
///     };
///
/// Modules move but do not copy. Children live on the heap, so references to them survive a move.
class Module {
 public:
  Module() = default;
  Module(Module&&) = default;
  Module& operator=(Module&&) = delete;
  virtual ~Module() = default;

  // A module's own tensors come before its children's. A shared tensor is listed once.
  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_parameters() const;
  std::vector<Tensor> buffers() const;
  std::vector<NamedTensor> named_buffers() const;

  /// Parameters and buffers under PyTorch's names; a shared tensor appears under each of its names.
  StateDict state_dict() const;
  /// Copies values in, converting dtype and device. A parameter that is spread over ranks takes its
  /// part. Changes nothing if it throws.
  void load_state_dict(const StateDict& state, LoadOptions options = {});

  /// Moves all parameters and buffers. Handles to them stay valid.
  void to(Device device);
  /// Converts the floating-point ones. Handles to them stay valid.
  void to(DType dtype);

  virtual void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const { return training_; }

  /// Freezes or unfreezes all parameters.
  void requires_grad_(bool required = true);
  /// Makes all gradients undefined.
  void zero_grad();

 protected:
  /// The tensor is made to require a gradient. To tie weights, register one tensor twice.
  Tensor add_parameter(const std::string& name, const Tensor& tensor);
  /// State that is saved and moved with the module, but not trained.
  Tensor add_buffer(const std::string& name, const Tensor& tensor);

  template <std::derived_from<Module> Child>
  Child& add_module(const std::string& name, Child child) {
    auto owned = std::make_unique<Child>(std::move(child));
    Child& reference = *owned;
    adopt(name, std::move(owned));
    return reference;
  }

 private:
  friend struct detail::ModuleAccess;
  enum Kinds : std::uint8_t { kParameters = 1, kBuffers = 2, kBoth = 3 };

  void adopt(const std::string& name, std::unique_ptr<Module> child);
  void claim_name(const char* op, const std::string& name);
  void collect(Kinds kinds, const std::string& prefix, std::vector<NamedTensor>& found) const;
  std::vector<NamedTensor> distinct(Kinds kinds) const;

  std::vector<NamedTensor> parameters_;
  std::vector<NamedTensor> buffers_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  std::set<std::string> names_;
  bool training_ = true;
  std::weak_ptr<void> seal_;
};

/// A module with one tensor in and one out. It can be called, and put in a `Sequential`.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& input) = 0;
  Tensor operator()(const Tensor& input);
};

}  // namespace nn

namespace detail {
struct ModuleAccess {
  static void adopt(nn::Module& parent, const std::string& name,
                    std::unique_ptr<nn::Module> child) {
    parent.adopt(name, std::move(child));
  }
  /// For a wrapper that adds nothing to its child's names.
  static void adopt_unnamed(nn::Module& parent, std::unique_ptr<nn::Module> child) {
    parent.children_.emplace_back("", std::move(child));
  }
  static const auto& children(const nn::Module& module) { return module.children_; }
  static const auto& own_parameters(const nn::Module& module) { return module.parameters_; }
  /// Forbids new members anywhere in the tree for as long as `holder` lives.
  static void seal(nn::Module& module, const std::shared_ptr<void>& holder);
};
}  // namespace detail

}  // namespace lockstep
