#include <algorithm>
#include <utility>

#include <lockstep/core/capture/captured_graph.hpp>
#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep::detail {

bool CapturedGraph::has_room_for(const CommandList& list) {
  std::int64_t copies = std::ssize(list.live_values_);
  for (const Array& input : list.inputs_) copies += input.bytes();
  // The allocator rounds sizes up.
  return free_memory(list.device()).value_or(INT64_MAX) >= 2 * copies;
}

CapturedGraph::CapturedGraph(CommandList& list)
    : groups_(list.groups_),
      signature_(list.signature_),
      results_(list.survivors()),
      live_values_(Array::empty({std::ssize(list.live_values_)}, DType::UInt8, list.device())) {
  for (const Array& input : list.inputs_) inputs_.push_back(Array::empty_like(input));
  for (const auto& temporary : list.temporaries_) bytes_ += temporary.bytes;
  // The cache cannot be emptied once the capture has begun.
  if (free_memory(list.device()) < bytes_) empty_cache(list.device());

  const std::vector<Array> given = std::exchange(list.inputs_, inputs_);
  list.live_on_device_ = live_values_;
  graph_ = backend(list.device()).capture([&] { list.run(); });
  list.inputs_ = given;
  launch(list);
}

bool CapturedGraph::has_results_in_use() const {
  return std::ranges::any_of(results_, [](const auto& result) { return result.use_count() > 1; });
}

void CapturedGraph::replay(CommandList& list) {
  std::vector<std::shared_ptr<Storage>> results = list.survivors();
  for (std::size_t i = 0; i < results.size(); ++i) results[i]->swap_memory(*results_[i]);
  results_ = std::move(results);
  launch(list);
}

void CapturedGraph::launch(const CommandList& list) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) kernels::copy(list.inputs_[i], inputs_[i]);
  if (live_values_.numel() > 0)
    backend(list.device()).upload(list.live_values_.data(), live_values_);
  graph_->launch();
}

}  // namespace lockstep::detail
