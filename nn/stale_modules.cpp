#include <lockstep/core/message.hpp>
#include <lockstep/nn/live_modules.hpp>
#include <lockstep/nn/stale_modules.hpp>

namespace lockstep::detail {
namespace {

/// A stale tensor has this very pointer as its last writer, so any later write clears the mark.
const char* const kStaleMark = "the ranks of dist::run";

}  // namespace

TensorsBeforeJob::TensorsBeforeJob() {
  for (const nn::Module* module : live_modules()) {
    for (const auto* own :
         {&ModuleAccess::own_parameters(*module), &ModuleAccess::own_buffers(*module)}) {
      for (const auto& [name, tensor] : *own) tensors_.emplace_back(tensor, TensorVersion(tensor));
    }
  }
}

// If there are more tensors than bits, several share one.
void TensorsBeforeJob::record_changes(std::span<std::uint8_t> changed) const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const auto& [tensor, before] = tensors_[i];
    if (before.was_written(tensor)) changed[i / 8 % changed.size()] |= 1U << i % 8;
  }
}

void TensorsBeforeJob::mark_stale(std::span<const std::uint8_t> changed) const {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if ((changed[i / 8 % changed.size()] & 1U << i % 8) != 0)
      array_of("dist::run", tensors_[i].first).storage().bump_version(kStaleMark);
  }
}

void require_up_to_date(const char* op, const std::string& name, const Tensor& tensor) {
  if (array_of(op, tensor).storage().last_writer() != kStaleMark) return;
  fail(
      "[{}] {} still has its values from before dist::run, whose ranks changed their own copies in "
      "other processes; use and save the model inside dist::run, or load the weights saved there",
      op, quote(name));
}

}  // namespace lockstep::detail
