#pragma once

#include <concepts>
#include <memory>
#include <tuple>

namespace lockstep::detail {

[[noreturn]] void refuse_null(const char* what);

/// A dataset or sampler that its user owns, whether it was given by value or by `shared_ptr`.
template <class Base>
struct Owned {
  template <std::derived_from<Base> Derived>
  Owned(Derived value) : pointer(std::make_shared<Derived>(std::move(value))) {}
  template <class Derived>
    requires std::derived_from<std::remove_const_t<Derived>, Base>
  Owned(std::shared_ptr<Derived> shared) : pointer(std::move(shared)) {
    if (!pointer) refuse_null("dataset or sampler");
  }

  std::shared_ptr<const Base> pointer;
};

template <class D>
inline constexpr std::size_t kSampleSize = std::tuple_size_v<typename D::Sample>;
template <class D>
inline constexpr std::size_t kSampleSize<std::shared_ptr<D>> = kSampleSize<D>;

}  // namespace lockstep::detail
