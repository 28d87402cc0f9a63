#pragma once

/// \file
/// `Module` and `Layer`, the base classes of all models.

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

/// Keeps a module in the list of all modules, for as long as it exists. See live_modules.hpp.
class LiveModule {
 protected:
  LiveModule();
  LiveModule(LiveModule&& /*other*/) noexcept : LiveModule() {}
  ~LiveModule();
};
}  // namespace detail

/// Modules and layers, from which models are built.
namespace nn {

/// Options for `Module::load_state_dict`.
struct LoadOptions {
  /// If true, the module and the state must have the same names. If false, names that only one of
  /// them has are skipped, but it is still an error if no name matches.
  bool strict = true;
};

/// The base class of models. A module is a tree of named parameters, buffers and child modules.
/// Derive from it, register the members in their initialisers, and write a `forward` of any
/// signature:
///
///     struct Net : nn::Module {
///       nn::Linear& fc = add_module("fc", nn::Linear(784, 10));
///       Tensor scale = add_parameter("scale", ones({1}));
///       Tensor forward(const Tensor& x) { return fc(x) * scale; }
///     };
///
/// A module can be moved but not copied. Its children live on the heap, so references to them stay
/// valid after a move.
///
/// A member that is not registered is neither trained nor saved. If it has parameters that get
/// gradients, a `dist::DistributedDataParallel` that wraps the module throws.
class Module : private detail::LiveModule {
 public:
  Module() = default;
  /// Takes over the other module's parameters, buffers and children.
  Module(Module&&) = default;
  Module& operator=(Module&&) = delete;
  virtual ~Module() = default;

  /// Returns the parameters of the whole tree. A module's own come first, in the order they were
  /// added, and then its children's. A tied parameter is listed once.
  std::vector<Tensor> parameters() const;
  /// Returns the same list as `parameters`, with each one's path in the tree, such as "fc.weight".
  std::vector<NamedTensor> named_parameters() const;
  /// Returns the buffers of the whole tree, ordered as in `parameters`.
  std::vector<Tensor> buffers() const;
  /// Returns the same list as `buffers`, with each one's path in the tree.
  std::vector<NamedTensor> named_buffers() const;

  /// Returns all parameters and buffers under their paths, which are the names that PyTorch uses.
  /// The entries share the module's elements. A tied tensor appears under each of its names.
  /// Throws after `dist::run` if the ranks, which were other processes, have changed the module.
  StateDict state_dict() const;
  /// Copies the values of `state` into the parameters and buffers, converting the dtype and device.
  /// A sharded parameter takes its own part of the whole tensor. Throws if the names or shapes do
  /// not match, or if `state` has followed training (see `StateDict`), and then changes nothing.
  void load_state_dict(const StateDict& state, LoadOptions options = {});

  /// Moves all parameters, gradients and buffers to `device`. Existing handles to the parameters
  /// and buffers see the change.
  void to(Device device);
  /// Converts the floating-point parameters, gradients and buffers to `dtype` in the same way.
  /// Throws unless `dtype` is floating-point.
  void to(DType dtype);

  /// Puts the whole tree in training mode, or in evaluation mode if `training` is false. The mode
  /// affects layers such as `Dropout` and `BatchNorm1d`. It does not turn autograd on or off.
  virtual void train(bool training = true);
  /// Puts the whole tree in evaluation mode.
  void eval() { train(false); }
  /// Returns whether this module is in training mode, as a new module is.
  bool is_training() const { return training_; }

  /// Sets whether all parameters require a gradient. Pass false to freeze them.
  void requires_grad_(bool required = true);
  /// Clears the gradients of all parameters, which leaves them undefined.
  void zero_grad();

 protected:
  /// Registers `tensor` as a parameter, makes it require a gradient and returns it. To tie weights,
  /// register one tensor twice.
  ///
  /// Throws unless `tensor` is a floating-point leaf. Also throws if `name` is empty, contains a
  /// dot or is taken, or if a `dist::DistributedDataParallel` already wraps the module.
  Tensor add_parameter(const std::string& name, const Tensor& tensor);
  /// Registers the leaf `tensor` as a buffer and returns it. A buffer is saved and moved with the
  /// module, but not trained. `name` follows the rules of `add_parameter`.
  Tensor add_buffer(const std::string& name, const Tensor& tensor);

  /// Moves `child` into this module and returns a reference to it. `name` follows the rules of
  /// `add_parameter`.
  template <std::derived_from<Module> Child>
  Child& add_module(const std::string& name, Child child) {
    auto owned = std::make_unique<Child>(std::move(child));
    Child& reference = *owned;
    adopt(name, std::move(owned), sizeof(Child));
    return reference;
  }

 private:
  friend struct detail::ModuleAccess;
  enum Kinds : std::uint8_t { kParameters = 1, kBuffers = 2, kBoth = 3 };

  /// Adds a child, whose type has a size of `bytes`.
  void adopt(const std::string& name, std::unique_ptr<Module> child, std::size_t bytes);
  /// Sets the path of this module, and with it those of its children.
  void set_path(const std::string& path);
  /// Reserves `name` for a new member, or throws if the member cannot be added.
  void claim_name(const char* op, const std::string& name);
  /// Appends the tree's tensors to `found`, each under `prefix` followed by its path.
  void collect(Kinds kinds, const std::string& prefix, std::vector<NamedTensor>& found) const;
  /// Returns the tree's tensors, with a tied one listed only under its first name.
  std::vector<NamedTensor> distinct(Kinds kinds) const;

  std::vector<NamedTensor> parameters_;
  std::vector<NamedTensor> buffers_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  std::set<std::string> names_;
  std::string path_;       ///< Its path in the outermost module, for error messages.
  std::size_t bytes_ = 0;  ///< The size of the derived class, or 0 if that is not known.
  bool training_ = true;
  std::weak_ptr<void> seal_;  ///< No members may be added until this expires.
};

/// A module that maps one tensor to one tensor. It can be called like a function, and can be put in
/// a `Sequential`.
class Layer : public Module {
 public:
  /// Computes the layer's output. Override this to write a layer.
  virtual Tensor forward(const Tensor& input) = 0;
  /// Calls `forward`, and shows the call as a "forward" span in a trace. An Error from it gets the
  /// layer's path in the model, such as "blocks.1.fc".
  Tensor operator()(const Tensor& input);
};

}  // namespace nn

namespace detail {
/// Gives the library's containers and wrappers access to the private parts of a module.
struct ModuleAccess {
  static void adopt(nn::Module& parent, const std::string& name, std::unique_ptr<nn::Module> child,
                    std::size_t bytes) {
    parent.adopt(name, std::move(child), bytes);
  }
  /// Adds a child without a name, so that a wrapper leaves the paths of its tensors unchanged.
  static void adopt_unnamed(nn::Module& parent, std::unique_ptr<nn::Module> child) {
    parent.children_.emplace_back("", std::move(child));
  }
  static const auto& children(const nn::Module& module) { return module.children_; }
  static const auto& own_parameters(const nn::Module& module) { return module.parameters_; }
  static const auto& own_buffers(const nn::Module& module) { return module.buffers_; }
  static const std::string& path(const nn::Module& module) { return module.path_; }
  static std::size_t bytes(const nn::Module& module) { return module.bytes_; }
  /// Notes the size of the module's type, and returns the module.
  template <class Derived>
  static nn::Module& with_size(Derived& derived) {
    nn::Module& module = derived;
    if (module.bytes_ < sizeof(Derived)) module.bytes_ = sizeof(Derived);
    return module;
  }
  static nn::Module* module_of(LiveModule* live) { return static_cast<nn::Module*>(live); }
  /// Forbids new members anywhere in the tree for as long as `holder` exists. A parameter that was
  /// added after DDP wrapped the module would not be synchronised.
  static void seal(nn::Module& module, const std::shared_ptr<void>& holder);
};
}  // namespace detail

}  // namespace lockstep
