#include <algorithm>
#include <utility>

#include <lockstep/core/capture/captured_graph.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail {

bool CapturedGraph::has_room_for(const CommandList& list) {
  std::int64_t copies = std::ssize(list.dynamic_args_);
  for (const Array& input : list.inputs_) copies += input.bytes();
  // The factor of 2 leaves a margin, since the allocator rounds sizes up.
  return free_memory(list.device()).value_or(INT64_MAX) >= 2 * copies;
}

CapturedGraph::CapturedGraph(CommandList& list)
    : groups_(list.groups_),
      signature_(list.signature_),
      results_(list.surviving_temporaries()),
      dynamic_args_(Array::empty({std::ssize(list.dynamic_args_)}, DType::UInt8, list.device())) {
  for (const Array& input : list.inputs_) inputs_.push_back(Array::empty_like(input));
  for (const auto& temporary : list.temporaries_) bytes_ += temporary.bytes;
  // If memory may run short, empty the cache now. That is not allowed during the capture.
  if (free_memory(list.device()) < bytes_) empty_cache(list.device());

  // Capture the list with the graph's own buffers in place of the caller's inputs.
  const std::vector<Array> callers_inputs = std::exchange(list.inputs_, inputs_);
  list.dynamic_args_on_device_ = dynamic_args_;
  graph_ = backend(list.device()).capture([&] { list.run(); });
  list.inputs_ = callers_inputs;
  launch(list);
}

bool CapturedGraph::has_results_in_use() const {
  return std::ranges::any_of(results_, [](const auto& result) { return result.use_count() > 1; });
}

void CapturedGraph::replay(CommandList& list) {
  // The new step's results have no memory yet. They take over that of the previous step's results,
  // because that is where the graph writes.
  std::vector<std::shared_ptr<Storage>> results = list.surviving_temporaries();
  for (std::size_t i = 0; i < results.size(); ++i) results[i]->swap_memory(*results_[i]);
  results_ = std::move(results);
  launch(list);
}

void CapturedGraph::launch(const CommandList& list) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) kernels::copy(list.inputs_[i], inputs_[i]);
  if (dynamic_args_.numel() > 0)
    backend(list.device()).upload(list.dynamic_args_.data(), dynamic_args_);
  graph_->launch();
}

}  // namespace lockstep::detail
