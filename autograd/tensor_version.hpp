#pragma once

#include <lockstep/autograd/graph.hpp>

namespace lockstep::detail {

/// Remembers which memory a tensor had and how often it had been written to, in order to tell later
/// whether it has changed. It does not keep the memory alive.
class TensorVersion {
 public:
  /// `tensor` may be undefined. No tensor matches the result then.
  explicit TensorVersion(const Tensor& tensor) {
    if (!tensor.defined()) return;
    const Array& array = TensorAccess::impl(tensor)->data;
    storage_ = array.shared_storage();
    version_ = array.storage().version();
  }

  /// Returns whether `tensor` has that memory, and nothing has written to it since.
  bool matches(const Tensor& tensor) const {
    const std::shared_ptr<const Storage> known = storage_.lock();
    return known && tensor.defined() &&
           known == TensorAccess::impl(tensor)->data.shared_storage() &&
           known->version() == version_;
  }
  /// Returns whether something has written to `tensor` since. A move to another device is no write.
  bool was_written(const Tensor& tensor) const {
    return !matches(tensor) && TensorAccess::impl(tensor)->data.storage().version() > 0;
  }

 private:
  std::weak_ptr<const Storage> storage_;
  std::uint64_t version_ = 0;
};

}  // namespace lockstep::detail
