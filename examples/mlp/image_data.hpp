#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>

#include <lockstep/data/dataset.hpp>

namespace mlp {

/// Flattened images and their labels. Bytes stay bytes until they are batched, which takes a
/// quarter of the memory, and then become floats from 0 to 1.
class Images : public lockstep::data::Dataset<2> {
 public:
  Images(const lockstep::Tensor& images, const lockstep::Tensor& labels);

  std::int64_t size() const override { return stored_.size(); }
  Sample get(std::int64_t index) const override { return scaled(stored_.get(index)); }
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    return scaled(stored_.get_batch(indices));
  }

 private:
  static Sample scaled(const Sample& stored);

  lockstep::data::TensorDataset<2> stored_;
};

/// Where the data will come from.
struct DataSource {
  std::string description;
  /// The training images and labels, then the test ones. Empty for the generated set.
  std::optional<std::array<std::filesystem::path, 4>> files;
};

struct Data {
  std::string description;
  Images train;
  Images test;
  std::int64_t features;
  std::int64_t classes;
};

/// Resolves --data without reading anything, so that a wrong path is refused before ranks start.
DataSource find_data(const std::string& flag);
/// Making the generated set reseeds this thread's random numbers.
Data load_data(const DataSource& source);

}  // namespace mlp
