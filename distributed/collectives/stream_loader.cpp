#include <numeric>

#include <lockstep/autograd/batch_rows.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/state_reader.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/trace.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/stream_loader.hpp>

namespace lockstep::detail {
namespace {

/// Checkpoint files store this prefix, and the other keys below.
constexpr std::string_view kStreamPrefix = "stream.";

}  // namespace

StreamBatcher::StreamBatcher(std::size_t fields, std::function<std::vector<Tensor>()> read,
                             dist::ProcessGroup world, const data::StreamLoaderOptions& options)
    : fields_(fields),
      read_(std::move(read)),
      world_(std::move(world)),
      options_(options),
      key_(wrap(default_generator().integers({}, 0, INT64_MAX)).item<std::int64_t>()) {
  if (options.batch_size < 1)
    fail("[StreamLoader] batch_size is {}; it must be 1 or more", options.batch_size);
}

/// Reads and stacks up to a batch of samples. Returns no tensors if there are none.
std::vector<Tensor> StreamBatcher::read_own_rows() {
  std::vector<std::vector<Tensor>> columns(fields_);
  const std::uint64_t key = mix(mix(4, key_), thread_role().rank);
  for (std::int64_t row = 0; row < options_.batch_size && !is_dry_; ++row) {
    const GeneratorScope random(mix(key, samples_), key);
    const std::vector<Tensor> sample = read_();
    is_dry_ = sample.empty();
    for (std::size_t i = 0; i < sample.size(); ++i) {
      if (!sample[i].defined()) fail("[StreamLoader] sample {} has an undefined tensor", samples_);
      const Tensor& first = row == 0 ? sample[i] : columns[i][0];
      if (sample[i].shape() != first.shape() || sample[i].dtype() != first.dtype()) {
        fail("[StreamLoader] sample {} is {} {}, but the first of its batch is {} {}", samples_,
             sample[i].dtype(), sample[i].shape(), first.dtype(), first.shape());
      }
      columns[i].push_back(sample[i].clone());
    }
    if (!is_dry_) ++samples_;
  }
  std::vector<Tensor> rows;
  for (const std::vector<Tensor>& column : columns) {
    if (!column.empty()) rows.push_back(stack(column));
  }
  return rows;
}

std::vector<Tensor> StreamBatcher::next_batch(const std::source_location& site) {
  const TraceScope traced("data");
  frame_.reset();
  std::vector<Tensor> batch = read_own_rows();
  const std::int64_t rows = batch.empty() ? 0 : batch[0].size(0);
  const auto counts = world_.all_gather(tensor({rows}), site).to_vector<std::int64_t>();
  const std::int64_t total = std::reduce(counts.begin(), counts.end());
  if (total == 0) {
    is_dry_ = false;
    return {};
  }

  // A rank that has run dry may never have seen a sample, so another one tells it what they are
  // like.
  if (std::ranges::count(counts, 0) > 0) {
    const auto teller = static_cast<int>(std::ranges::max_element(counts) - counts.begin());
    batch.resize(fields_);
    for (Tensor& field : batch) {
      const Tensor no_rows = broadcast_any(rows > 0 ? field.slice(0, 0, 0) : field, teller, world_);
      const bool is_on_gpu = world_.any(rows > 0 && !field.device().is_cpu(), site);
      if (rows == 0) field = is_on_gpu ? no_rows.to(world_.device()) : no_rows;
    }
  }

  const std::int64_t first_row = std::reduce(counts.begin(), counts.begin() + world_.rank());
  const BatchId id{.index = batches_++, .epoch_samples = total, .global_batch_size = total};
  frame_ = push_batch_frame(
      {.batch = BatchRecord{id, world_.rank(), world_.size(), total, rows, first_row, 1},
       .source = is_grad_enabled() ? BatchSource::TrainingLoader : BatchSource::EvaluationLoader});
  if (is_grad_enabled()) default_generator().begin_training_batch();
  for (Tensor& field : batch)
    field = mark_rows(field.to(options_.device.value_or(field.device())), BatchRows::All);
  return batch;
}

StateDict StreamBatcher::with_position(const StateDict& of_stream) const {
  StateDict state{{"key", stored(key_)},
                  {"batches", stored(batches_)},
                  {"samples", stored(samples_)},
                  {"is_dry", stored(is_dry_ ? 1 : 0)}};
  for (const auto& [name, value] : of_stream)
    state.insert(std::string(kStreamPrefix) + name, value);
  return state;
}

void StreamBatcher::load_position(const StateDict& state,
                                  const std::function<void(const StateDict&)>& load_stream) {
  StateDict own, of_stream;
  for (const auto& [name, value] : state) {
    if (name.starts_with(kStreamPrefix)) {
      of_stream.insert(name.substr(kStreamPrefix.size()), value);
    } else {
      own.insert(name, value);
    }
  }
  StateReader reader("StreamLoader::load_state_dict", own);
  const std::tuple position(reader.count("key"), reader.count("batches"), reader.count("samples"),
                            reader.count("is_dry") != 0);
  reader.require_all_taken();
  load_stream(of_stream);
  std::tie(key_, batches_, samples_, is_dry_) = position;
}

}  // namespace lockstep::detail
