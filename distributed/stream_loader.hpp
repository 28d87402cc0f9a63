#pragma once

/// \file
/// Makes batches from the ranks' streams.

#include <algorithm>
#include <functional>
#include <iterator>

#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/non_copyable.hpp>
#include <lockstep/data/stream_dataset.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep {

namespace data {
/// Options for `StreamLoader`.
struct StreamLoaderOptions {
  std::int64_t batch_size = 1;  ///< The most samples that each rank puts into a batch.
  std::optional<Device> device =
      {};  ///< Where the batches go. By default they stay where they are.
};
}  // namespace data

namespace detail {
/// The part of `StreamLoader` that does not depend on the number of tensors in a sample.
class StreamBatcher : public RankStream, NonCopyable {
 protected:
  /// `read` returns a sample's tensors, or none if the stream has run dry.
  StreamBatcher(std::size_t fields, std::function<std::vector<Tensor>()> read,
                dist::ProcessGroup world, const data::StreamLoaderOptions& options);

  /// Returns the tensors of the next batch, or none if all streams have run dry.
  std::vector<Tensor> next_batch(const std::source_location& site);
  void leave_batch() { frame_.reset(); }
  StateDict with_position(const StateDict& of_stream) const;
  void load_position(const StateDict& state,
                     const std::function<void(const StateDict&)>& load_stream);

 private:
  std::vector<Tensor> read_own_rows();

  std::size_t fields_;
  std::function<std::vector<Tensor>()> read_;
  dist::ProcessGroup world_;
  data::StreamLoaderOptions options_;
  std::int64_t key_;  ///< Gives each loader other random numbers.
  std::int64_t batches_ = 0;
  std::int64_t samples_ = 0;
  bool is_dry_ = false;
  std::shared_ptr<const BatchFrame> frame_;
};
}  // namespace detail

namespace data {

/// Makes batches from one `StreamDataset` on each rank, until all of them have run dry:
///
///     data::StreamLoader loader(stream, world, {.batch_size = 32});
///     for (const auto& [x, y] : loader) {
///       optimizer.zero_grad();
///       model.backward(mse_loss(model(x), y), x.size(0));
///       optimizer.step();
///     }
///
/// Taking a batch is a collective. A rank whose stream has run dry gets batches of no rows while
/// the others go on, so no rank hangs, and each step is the mean over all the ranks' samples.
///
/// A new loader draws one number from the program's generator, so make it on all ranks. The random
/// numbers that a stream's `next` draws depend only on that, the rank and the sample's number.
template <std::size_t N>
class StreamLoader : public detail::StreamBatcher {
 public:
  /// This rank's rows of a batch.
  using Batch = std::array<Tensor, N>;

  /// Refers to `stream`, which must outlive the loader. Throws if the batch size is below 1.
  StreamLoader(StreamDataset<N>& stream, const dist::ProcessGroup& world,
               const StreamLoaderOptions& options = {})
      : StreamBatcher(
            N,
            [&stream] {
              const auto sample = stream.next();
              return sample ? std::vector(sample->begin(), sample->end()) : std::vector<Tensor>();
            },
            world, options),
        stream_(stream) {}

  /// Returns the next batch, or nothing if all streams have run dry. A call after that asks the
  /// streams again. Throws if the samples of a batch differ in shape or dtype.
  std::optional<Batch> next(
      dist::ProcessGroup::CallSite site = dist::ProcessGroup::CallSite::current()) {
    const std::vector<Tensor> tensors = next_batch(site);
    if (tensors.empty()) return std::nullopt;
    Batch batch;
    std::ranges::copy(tensors, batch.begin());
    return batch;
  }

  /// The iterator of a range-based `for` loop.
  class Iterator : detail::NonCopyable {
   public:
    /// Takes the first batch.
    explicit Iterator(StreamLoader& loader) : loader_(loader), batch_(loader.next()) {}
    /// Ends the batch, so that a loop may be left early.
    ~Iterator() { loader_.leave_batch(); }
    /// Returns the current batch.
    const Batch& operator*() const { return batch_.value(); }
    /// Takes the next batch.
    void operator++() { batch_ = loader_.next(); }
    /// Returns whether all streams have run dry.
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    StreamLoader& loader_;
    std::optional<Batch> batch_;
  };
  /// Starts a loop that goes on from the streams' next samples.
  Iterator begin() { return Iterator(*this); }
  /// Returns the end of that loop.
  std::default_sentinel_t end() const { return {}; }

  /// Returns the loader's position, with the stream's state. Throws if the stream has none.
  StateDict state_dict() const { return with_position(stream_.state_dict()); }
  /// Makes the loader and its stream go on from a state that `state_dict` has returned.
  void load_state_dict(const StateDict& state) {
    load_position(state, [this](const StateDict& own) { stream_.load_state_dict(own); });
  }

 private:
  StreamDataset<N>& stream_;
};

}  // namespace data
}  // namespace lockstep
