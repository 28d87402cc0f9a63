#pragma once

// Loads the data, and gives it to the training loop in one form, whatever kind of file it is in.

#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/dataset.hpp>

#include "flags.hpp"
#include "model.hpp"

namespace mlp {

/// A data set of input rows and their targets. Inputs that are bytes are stored as bytes, which
/// takes a quarter of the memory. They become floats from 0 to 1 when a batch is made.
class Samples : public lockstep::data::Dataset<2> {
 public:
  Samples(const lockstep::Tensor& inputs, const lockstep::Tensor& targets)
      : inputs_(inputs), targets_(targets), stored_(inputs, targets) {}

  const lockstep::Tensor& inputs() const { return inputs_; }
  const lockstep::Tensor& targets() const { return targets_; }
  /// Returns the same samples, whose batches go through `features` if there are any.
  Samples with_features(const Features& features) const;
  /// Returns the samples on `device`, with the features applied once and for all.
  Samples expanded(lockstep::Device device) const;

  /// Returns the samples on `device` if they take at most a quarter of its free memory, so that
  /// batches can be gathered there. Otherwise they stay where they are.
  Samples to_if_small(lockstep::Device device) const;
  /// The shape and a checksum, by which a checkpoint can tell that the data has changed.
  std::string fingerprint() const;
  /// Returns a copy of the samples whose mark equals `marked`.
  Samples subset(const std::vector<bool>& marks, bool marked) const;

  std::int64_t size() const override { return stored_.size(); }
  Sample get(std::int64_t index) const override { return scaled(stored_.get(index)); }
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    return scaled(stored_.get_batch(indices));
  }

 private:
  Sample scaled(const Sample& stored) const;

  lockstep::Tensor inputs_;
  lockstep::Tensor targets_;
  lockstep::data::TensorDataset<2> stored_;
  Features features_;
};

/// The training and test samples of a run.
struct Data {
  std::string description;
  Samples train;
  Samples test;
  ModelSpec spec;                  ///< The model that fits these samples.
  std::vector<std::string> notes;  ///< Lines that tell the user how the files were read.
};

/// Turns a regression's target or output back into the label's own units.
inline double label_of(const ModelSpec& spec, double value) {
  return value * spec.target.scale + spec.target.mean;
}

enum class DataKind : std::uint8_t { Generated, Images, Arrays, Table };

/// Where the data will come from.
struct DataSource {
  std::string description;
  DataKind kind;
  std::string path;
};

/// Resolves --data without reading any file, so that a wrong path is refused before the ranks
/// start. With --evaluate, --test-data takes its place.
DataSource find_data(const Flags& flags);
/// Tells the kind of data from the path's type and extension. Throws if the path does not exist, or
/// is a pipe or a device.
DataKind kind_of(const std::string& path);

/// Reads and preprocesses the data. The preprocessing is that of the `stored` model if there is
/// one, and is otherwise fitted to the training rows. Generating data reseeds this thread's
/// generator.
Data load_data(const DataSource& source, const Flags& flags, const ModelSpec* stored = nullptr);

/// Reads the rows for --predict, and preprocesses them as `spec` says. In place of a target, each
/// sample has its line in the table or its index in the array. `notes` receives remarks on the
/// file.
Samples load_unlabelled(const std::string& path, const Flags& flags, const ModelSpec& spec,
                        std::vector<std::string>& notes);

}  // namespace mlp
