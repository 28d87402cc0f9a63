#pragma once

// The values that an op keeps from its forward for its backward, and hooks that change how they
// are kept.

#include <functional>
#include <optional>

#include <lockstep/core/array.hpp>

namespace lockstep::detail {

/// Counts one of a storage's `saved_values` for as long as it lives. The storage must live longer.
class SavedValueCount {
 public:
  explicit SavedValueCount(Storage* storage = nullptr) : storage_(storage) {
    if (storage_ != nullptr) ++storage_->saved_values;
  }
  SavedValueCount(const SavedValueCount& other) : SavedValueCount(other.storage_) {}
  SavedValueCount& operator=(SavedValueCount other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~SavedValueCount() {
    if (storage_ != nullptr && --storage_->saved_values == 0 && storage_->snapshot)
      storage_->snapshot = nullptr;
  }

 private:
  Storage* storage_;
};

/// A value that a node keeps for backward. It is an array and not a tensor, because a node that
/// held its own result would own itself and never be freed.
struct SavedTensor {
  static constexpr int kConstant = -1;
  static constexpr int kResult = -2;
  static constexpr int kForCreateGraph = -3;  ///< A constant that only `create_graph` reads.

  /// Returns the value as it was when it was saved.
  Array value() const;

  Array array;
  /// If a pack hook has replaced the value by `array`, this rebuilds the value from it.
  std::function<Array(const Array& packed)> unpack = {};
  /// Where the value came from: the index of one of the op's inputs, or one of the above.
  /// Backward uses it to give the value its history back.
  int source = kConstant;
  /// The version of `array` when it was saved. Backward throws if it has changed since.
  std::uint64_t version = 0;
  SavedValueCount count = SavedValueCount();
};

/// Sees every value that the calling thread's ops save while this object lives, like PyTorch's
/// `saved_tensors_hooks`. It can save memory by keeping something smaller in the value's place.
class SavedTensorHooks : NonCopyable {
 public:
  /// Returns the `array` to keep and the `unpack` function for it. If it returns nothing, the
  /// enclosing hooks are asked, and without any the value is kept as it is.
  using Pack = std::function<std::optional<SavedTensor>(const Array& value)>;

  explicit SavedTensorHooks(Pack pack);
  ~SavedTensorHooks();

  /// Fills in `saved` for a defined `value`, through the calling thread's hooks.
  static void save(const Array& value, int source, SavedTensor& saved);

 private:
  Pack pack_;
  const SavedTensorHooks* outer_;
};

}  // namespace lockstep::detail
