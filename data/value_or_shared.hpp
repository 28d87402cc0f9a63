#pragma once

/// \file
/// Lets one parameter accept a dataset or a sampler either by value or as a `shared_ptr`.

#include <concepts>
#include <memory>
#include <tuple>

namespace lockstep::detail {

[[noreturn]] void throw_null_argument();

/// Whether `Derived` uses the `get_batch` of `Base`.
template <class Derived, class Base>
concept InheritsGetBatch = std::same_as<decltype(&Derived::get_batch), decltype(&Base::get_batch)>;

/// Converts implicitly from an object of a class derived from `Base`, or from a `shared_ptr` to
/// one. Either way, `pointer` then keeps the object alive.
template <class Base>
struct ValueOrShared {
  template <std::derived_from<Base> Derived>
  ValueOrShared(Derived value)
      : pointer(std::make_shared<Derived>(std::move(value))),
        overrides_get_batch(!InheritsGetBatch<Derived, Base>) {}
  template <class Derived>
    requires std::derived_from<std::remove_const_t<Derived>, Base>
  ValueOrShared(std::shared_ptr<Derived> shared)
      : pointer(std::move(shared)), overrides_get_batch(!InheritsGetBatch<Derived, Base>) {
    if (!pointer) throw_null_argument();
  }

  std::shared_ptr<const Base> pointer;
  bool overrides_get_batch;  ///< For a dataset, whether the class that was passed does.
};

/// The number of tensors in a sample of `D`, which is a dataset or a `shared_ptr` to one.
template <class D>
inline constexpr std::size_t kSampleSize = std::tuple_size_v<typename D::Sample>;
template <class D>
inline constexpr std::size_t kSampleSize<std::shared_ptr<D>> = kSampleSize<D>;

}  // namespace lockstep::detail
