#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/dataset.hpp>

namespace lockstep::detail {

void require_equal_rows(std::span<const Tensor> tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].dim() == 0) fail("[TensorDataset] tensor {} has no dimension for samples", i);
    if (tensors[i].size(0) != tensors[0].size(0)) {
      fail("[TensorDataset] tensor {} has {} rows, but tensor 0 has {}", i, tensors[i].size(0),
           tensors[0].size(0));
    }
  }
}

void require_index(const char* dataset, std::int64_t index, std::int64_t size) {
  if (index < 0 || index >= size)
    fail("[{}] index {} is out of range for {} samples", dataset, index, size);
}

void require_samples(std::int64_t size) {
  if (size == 0) fail("[Dataset] it is empty, so the shape of a batch is unknown");
}

void run_for_sample(std::int64_t index, std::size_t row, const std::function<void()>& read) {
  const GeneratorScope* batch = GeneratorScope::innermost();
  if (batch == nullptr) return read();
  const std::uint64_t repeat = row < batch->repeats.size() ? batch->repeats[row] : 0;
  const std::uint64_t key =
      repeat == 0 ? batch->sample_key : mix(mix(2, batch->sample_key), repeat);
  const GeneratorScope sample(mix(key, index), key);
  read();
}

void run_with_other_seeds(const std::function<void()>& read) {
  GeneratorScope* batch = GeneratorScope::innermost();
  if (batch == nullptr) return read();
  const std::uint64_t key = batch->sample_key;
  batch->sample_key = mix(3, key);
  read();
  batch->sample_key = key;
}

Tensor stack_samples(const std::vector<Tensor>& samples, std::span<const std::int64_t> indices) {
  if (indices.empty()) return stack(samples).slice(0, 0, 0);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (!samples[i].defined()) fail("[Dataset] get({}) gave an undefined tensor", indices[i]);
    if (samples[i].shape() != samples[0].shape() || samples[i].dtype() != samples[0].dtype()) {
      fail(
          "[Dataset] sample {} is {} {}, but sample {} of the same batch is {} {}; make them "
          "alike in get(), or override get_batch(), or give the loader a collate function",
          indices[i], samples[i].dtype(), samples[i].shape(), indices[0], samples[0].dtype(),
          samples[0].shape());
    }
  }
  return stack(samples);
}

Tensor gather_rows(const Tensor& tensor, std::span<const std::int64_t> rows) {
  const Array& all = array_of("TensorDataset", tensor);
  for (const std::int64_t row : rows) require_index("TensorDataset", row, all.size(0));
  return wrap(kernels::gather_rows(
      all, kernels::from_host(rows.data(), {std::ssize(rows)}, DType::Int64, all.device())));
}

}  // namespace lockstep::detail
