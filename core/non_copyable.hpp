#pragma once

/// \file
/// A base class that forbids copying.

namespace lockstep::detail {

/// The base of a class that must be neither copied nor moved, because it owns a resource or because
/// other objects point to it.
struct NonCopyable {
  NonCopyable() = default;
  NonCopyable(const NonCopyable&) = delete;
  NonCopyable& operator=(const NonCopyable&) = delete;
};

}  // namespace lockstep::detail
