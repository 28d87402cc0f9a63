#pragma once

// The data as the training loop sees it, whatever kind of file it came from.

#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/dataset.hpp>

#include "flags.hpp"
#include "model.hpp"

namespace mlp {

/// Rows of inputs, and their targets. Bytes stay bytes until they are batched, which takes a
/// quarter of the memory, and then become floats from 0 to 1.
class Samples : public lockstep::data::Dataset<2> {
 public:
  Samples(const lockstep::Tensor& inputs, const lockstep::Tensor& targets)
      : inputs_(inputs), targets_(targets), stored_(inputs, targets) {}

  /// On `device` if they take little of its memory, so that batches are gathered there.
  Samples near(lockstep::Device device) const;
  /// Tells these samples from others.
  std::string fingerprint() const;

  std::int64_t size() const override { return stored_.size(); }
  Sample get(std::int64_t index) const override { return scaled(stored_.get(index)); }
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    return scaled(stored_.get_batch(indices));
  }

 private:
  static Sample scaled(const Sample& stored);

  lockstep::Tensor inputs_;
  lockstep::Tensor targets_;
  lockstep::data::TensorDataset<2> stored_;
};

struct Data {
  std::string description;
  Samples train;
  Samples test;
  ModelSpec spec;                  ///< The model that fits them.
  std::vector<std::string> notes;  ///< How the files were read.
};

enum class DataKind : std::uint8_t { Generated, Images, Arrays, Table };

/// Where the data will come from.
struct DataSource {
  std::string description;
  DataKind kind;
  std::string path;
};

/// Resolves --data without reading anything, so that a wrong path is refused before ranks start.
DataSource find_data(const Flags& flags);
/// The kind of an existing path, by its name. Refuses a pipe.
DataKind kind_of(const std::string& path);

/// Prepares the data as `stored` says, or without one learns how to from the training rows.
/// Making the generated set reseeds this thread's random numbers.
Data load_data(const DataSource& source, const Flags& flags, const ModelSpec* stored = nullptr);

/// Rows to predict for, as the model takes them. Their targets are their numbers in the file.
Samples load_unlabelled(const std::string& path, const Flags& flags, const ModelSpec& spec,
                        std::vector<std::string>& notes);

}  // namespace mlp
