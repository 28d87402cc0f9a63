#pragma once

#include <bit>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/kernels/dynamic_arg.hpp>
#include <lockstep/core/stream.hpp>

namespace lockstep::detail {

/// The GPU work of one call of a step, stored as commands instead of being launched.
///
/// The list can then be run, or captured as a graph. Its signature is a sequence of integers that
/// describes every kernel and argument. Two lists with equal signatures do the same work, so a
/// graph that was captured from one can be launched in place of the other.
///
/// An array that the step creates is called a temporary. It gets memory only when the list runs.
/// The signature identifies a temporary by the order of its creation, an input of the step by its
/// position, and any other array, such as a parameter, by its address.
class CommandList : NonCopyable {
 public:
  using Arrays = std::span<const Array>;
  /// Queues one command on the GPU. It receives the command's arrays, which have memory by then.
  using Launch = std::function<void(Arrays)>;
  using Signature = std::vector<std::int64_t>;

  /// Starts an empty list. `inputs` are those of the step's arguments that are on `device`.
  CommandList(Device device, Arrays inputs);
  ~CommandList();

  Device device() const { return device_; }

  // Building the list.

  /// Returns the storage for a new temporary. It has no memory yet.
  std::shared_ptr<Storage> make_temporary(std::int64_t bytes);
  /// Appends a command. The type of the lambda in `launch` identifies the kernel, and `settings`
  /// hold every argument that is not an array. The kernel writes to the last `outputs` of `arrays`.
  void add(std::span<const std::int64_t> settings, Arrays arrays, std::size_t outputs,
           Launch launch);
  /// Encodes a floating-point number as a setting.
  static std::int64_t bits(double number) { return std::bit_cast<std::int64_t>(number); }
  /// Stores an argument that may differ between replays, and leaves it out of the signature.
  /// Returns a function that the command calls at launch, to get the `DynamicArg` for its kernel.
  template <class T>
  auto add_dynamic_arg(const T& value) {
    return [this, value, offset = add_dynamic_bytes(std::as_bytes(std::span(&value, 1)))] {
      const std::byte* values = dynamic_args_on_device_.data();
      return DynamicArg<T>{
          value, values != nullptr ? reinterpret_cast<const T*>(values + offset) : nullptr};
    };
  }

  /// Appends a collective, which writes to the last of `arrays`. It runs on `stream`, and so
  /// overlaps with the commands that follow. Its arrays are kept alive until the returned event is
  /// passed to `join`. A graph captured from the list keeps `group` alive.
  Event add_collective(std::span<const std::int64_t> settings, Arrays arrays, Stream& stream,
                       std::shared_ptr<void> group, Launch launch);
  /// Whether `event` was returned by `add_collective`, of this list or any other.
  static bool is_collective(const Event& event);
  /// Makes the commands that follow wait for that collective. Does nothing if it is already joined.
  void join(const Event& collective);
  /// Whether a collective has been added since the list last ran.
  bool has_collectives() const { return !groups_.empty(); }

  /// Finishes the list and returns its signature. Call it once, after the step has returned.
  const Signature& close();

  /// Launches the commands added so far, and removes them from the list.
  void run();

 private:
  friend class CapturedGraph;

  struct Temporary {
    std::weak_ptr<Storage> storage;  ///< Expires when the step drops the array.
    std::int64_t bytes;
    std::size_t last_command = 0;          ///< The index of the last command that uses it.
    std::shared_ptr<Storage> memory = {};  ///< Held while the list runs, up to `last_command`.
  };
  /// One array of a command. An external array is one that is neither an input nor a temporary.
  struct Operand {
    enum class Kind : std::uint8_t { External, Input, Temporary };
    Kind kind;
    std::size_t index;                  ///< Its index in `inputs_` or `temporaries_`.
    std::shared_ptr<Storage> external;  ///< The storage of an external array.
    Layout layout;  ///< For an input, the offset counts from that input's first element.
    DType dtype;
  };
  struct Command {
    std::vector<Operand> operands;
    Launch launch;
  };

  std::size_t add_dynamic_bytes(std::span<const std::byte> value);
  Operand operand_for(const Array& array);
  Array array_for(const Operand& operand);
  void join_all();
  void clear_pending();
  /// The temporaries that are still in use, such as the step's result and its gradients.
  std::vector<std::shared_ptr<Storage>> surviving_temporaries() const;

  Device device_;
  std::vector<Array> inputs_;  ///< Each input as bytes, from its first element to its last.
  std::vector<Temporary> temporaries_;
  std::unordered_map<const Storage*, std::size_t> temporary_index_;
  std::vector<Command> commands_;
  std::vector<std::weak_ptr<Storage>> pending_;  ///< The storages that commands will write to.
  std::vector<Event> unjoined_;                  ///< The collectives that nothing waits for yet.
  std::vector<std::shared_ptr<void>> groups_;
  std::vector<std::byte> dynamic_args_;  ///< The bytes of all the dynamic arguments.
  Array dynamic_args_on_device_;         ///< Defined only during a capture.
  Signature signature_;
};

}  // namespace lockstep::detail
