#pragma once

/// \file
/// Lets one parameter accept a dataset or a sampler either by value or as a `shared_ptr`.

#include <concepts>
#include <memory>
#include <tuple>

namespace lockstep::detail {

[[noreturn]] void throw_null_argument();

/// Converts implicitly from an object of a class derived from `Base`, or from a `shared_ptr` to
/// one. Either way, `pointer` then keeps the object alive.
template <class Base>
struct ValueOrShared {
  template <std::derived_from<Base> Derived>
  ValueOrShared(Derived value) : pointer(std::make_shared<Derived>(std::move(value))) {}
  template <class Derived>
    requires std::derived_from<std::remove_const_t<Derived>, Base>
  ValueOrShared(std::shared_ptr<Derived> shared) : pointer(std::move(shared)) {
    if (!pointer) throw_null_argument();
  }

  std::shared_ptr<const Base> pointer;
};

/// The number of tensors in a sample of `D`, which is a dataset or a `shared_ptr` to one.
template <class D>
inline constexpr std::size_t kSampleSize = std::tuple_size_v<typename D::Sample>;
template <class D>
inline constexpr std::size_t kSampleSize<std::shared_ptr<D>> = kSampleSize<D>;

}  // namespace lockstep::detail
