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

/// The GPU work of one call of a step, written down instead of launched.
///
/// The list can be run, or captured as a graph. It also has a signature, which holds every kernel
/// with its arguments. A graph may stand in for any list with the signature that it was made from.
///
/// An array that the step makes is a temporary. It gets memory only when the list runs, and the
/// signature knows it by number. An input is known by its position, and all else by its address.
class CommandList {
 public:
  using Arrays = std::span<const Array>;
  /// Queues one command on the GPU. It is given the command's arrays, now with memory.
  using Launch = std::function<void(Arrays)>;
  using Signature = std::vector<std::int64_t>;

  /// `inputs` are the step's arguments that lie on `device`.
  CommandList(Device device, Arrays inputs);
  CommandList(const CommandList&) = delete;
  CommandList& operator=(const CommandList&) = delete;
  ~CommandList();

  Device device() const { return device_; }

  // Writing.

  std::shared_ptr<Storage> make_temporary(std::int64_t bytes);
  /// `settings` name the kernel and hold all its arguments that are not arrays. It writes to the
  /// last `outputs` of the arrays.
  void add(std::span<const std::int64_t> settings, Arrays arrays, std::size_t outputs,
           Launch launch);
  /// A setting for a floating-point number.
  static std::int64_t bits(double number) { return std::bit_cast<std::int64_t>(number); }
  /// Stores an argument that may differ between replays, and so is left out of the signature. A
  /// command calls the result, and passes what that returns to its kernel.
  template <class T>
  auto add_live(const T& value) {
    return [this, value, offset = add_live_bytes(std::as_bytes(std::span(&value, 1)))] {
      const std::byte* values = live_on_device_.data();
      return DynamicArg<T>{
          value, values != nullptr ? reinterpret_cast<const T*>(values + offset) : nullptr};
    };
  }

  /// Adds a command that writes to its last array on `stream`, beside the commands that follow. Its
  /// arrays are kept until the result has been passed to `join`. A graph of the list will keep
  /// `group` alive.
  Event add_collective(std::span<const std::int64_t> settings, Arrays arrays, Stream& stream,
                       std::shared_ptr<void> group, Launch launch);
  /// Whether `event` came from `add_collective`, of any list.
  static bool is_collective(const Event& event);
  /// Makes the commands that follow wait for that collective.
  void join(const Event& collective);
  bool has_collectives() const { return !groups_.empty(); }

  /// Ends the list, once the step has returned, and gives its signature.
  const Signature& close();

  /// Queues the commands so far, and empties the list.
  void run();

 private:
  friend class CapturedGraph;

  struct Temporary {
    std::weak_ptr<Storage> storage;  ///< Expired once the step has dropped it.
    std::int64_t bytes;
    std::size_t last_command = 0;
    std::shared_ptr<Storage> memory = {};  ///< Held while the list runs, up to `last_command`.
  };
  struct Operand {
    enum class Kind : std::uint8_t { Outside, Input, Temporary };
    Kind kind;
    std::size_t index;  ///< Among the inputs, or the temporaries.
    std::shared_ptr<Storage> outside;
    Layout layout;  ///< An input's offset counts from that input's first byte.
    DType dtype;
  };
  struct Command {
    std::vector<Operand> operands;
    Launch launch;
  };

  std::size_t add_live_bytes(std::span<const std::byte> value);
  Operand operand_for(const Array& array);
  Array array_for(const Operand& operand);
  void join_all();
  void clear_pending();
  /// The temporaries that outlive the step, such as its result and its gradients.
  std::vector<std::shared_ptr<Storage>> survivors() const;

  Device device_;
  std::vector<Array> inputs_;  ///< The bytes from each input's first element to its last.
  std::vector<Temporary> temporaries_;
  std::unordered_map<const Storage*, std::size_t> temporary_index_;
  std::vector<Command> commands_;
  std::vector<std::weak_ptr<Storage>> pending_;
  std::vector<Event> unjoined_;
  std::vector<std::shared_ptr<void>> groups_;
  std::vector<std::byte> live_values_;
  Array live_on_device_;  ///< Defined only during a capture.
  Signature signature_;
};

}  // namespace lockstep::detail
