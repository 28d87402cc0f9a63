#pragma once

// A training step as a graph of device work.
//
// Replaying a graph repeats the kernels, with the same addresses and arguments, and none of the
// host code around them. So a step first runs as a trial, in which the library reports what a
// replay would get wrong, and is captured only if there is nothing. During capture, the library
// says instead what has to be checked and redone at each replay.

#include <cstring>
#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/live.hpp>
#include <lockstep/core/stream.hpp>

namespace lockstep::detail {

class Recording {
 public:
  enum class Mode : std::uint8_t { Trial, Capture };

  /// Runs `step`, or captures it without running it. It returns its result.
  Recording(Device device, Mode mode, const std::function<Array()>& step);

  /// After a trial: why the step cannot be captured, or nothing.
  const std::string& obstacle() const { return obstacle_; }

  // After a capture.

  /// True for good once memory that the graph uses is gone, or `forget_recordings` was called.
  bool is_stale() const;
  bool assumptions_hold() const;
  /// At least the memory that it keeps for itself.
  std::int64_t bytes_allocated() const { return bytes_allocated_; }
  void launch();

  // For library code that finds itself inside a step.

  /// The calling thread's, or null.
  static Recording* current();
  bool is_capturing() const { return mode_ == Mode::Capture; }
  /// `what` completes "the step ...". During capture it is too late, and this throws.
  void obstruct(const std::string& what);
  void assume(std::function<bool()> holds) { assumptions_.push_back(std::move(holds)); }
  void on_replay(std::function<void()> redo) { redo_.push_back(std::move(redo)); }
  /// Calls `finish` when the step has returned, but only once for each `key`. True the first time.
  bool at_end(const void* key, std::function<void()> finish);
  /// `array` may outlive the step that made it.
  void let_keep(const Array& array);
  /// Device memory that holds `first` at the first launch, and what `refresh` writes after that.
  const void* place_value(std::span<const std::byte> first,
                          std::function<void(std::byte*)> refresh);

  void note_new(const std::shared_ptr<Storage>& storage);
  void note_use(const std::shared_ptr<Storage>& storage);
  void note_write(const Storage& storage);

  /// Hides the recording from host work that is the same at every replay, and so need not be
  /// redone.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Recording* paused_;
  };

 private:
  struct Block {
    std::weak_ptr<Storage> storage;
    bool made_inside = false;
    bool may_be_kept = false;
  };

  void run(const std::function<Array()>& step);

  Device device_;
  Mode mode_;
  std::uint64_t generation_;
  std::string obstacle_;
  std::unordered_map<const Storage*, Block> blocks_;
  std::unordered_set<const Storage*> written_;
  std::unordered_map<const void*, std::function<void()>> at_end_;
  std::vector<std::weak_ptr<Storage>> outside_;  ///< What it uses, and did not make.
  std::vector<std::function<bool()>> assumptions_;
  std::vector<std::function<void()>> redo_;
  std::vector<std::byte> values_;
  Array values_on_device_;
  std::unique_ptr<DeviceGraph> graph_;
  bool launched_ = false;
  std::int64_t bytes_allocated_ = 0;
};

inline void obstruct_recording(const char* what) {
  if (Recording* recording = Recording::current()) recording->obstruct(what);
}

/// For a change that alters what a step does, such as freezing a layer: makes this thread's
/// recordings stale. Inside a step it is part of the step, and does nothing.
void forget_recordings();

/// How often that has happened on this thread.
std::uint64_t recording_generation();

/// What `next` returns now, and in a captured step, what it returns before each replay.
template <class Next>
auto live(const Next& next) {
  Live<decltype(next())> result{next()};
  if (Recording* recording = Recording::current()) {
    result.on_device = static_cast<decltype(result.on_device)>(recording->place_value(
        std::as_bytes(std::span(&result.value, 1)), [next](std::byte* place) {
          const auto value = next();
          std::memcpy(place, &value, sizeof(value));
        }));
  }
  return result;
}

}  // namespace lockstep::detail
