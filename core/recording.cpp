#include <utility>

#include <lockstep/core/backend.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/recording.hpp>

namespace lockstep::detail {
namespace {

constexpr std::int64_t kValueBytes = 64 << 10;

thread_local Recording* running = nullptr;
thread_local std::uint64_t generation = 0;

}  // namespace

Recording* Recording::current() { return running; }
Recording::Pause::Pause() : paused_(std::exchange(running, nullptr)) {}
Recording::Pause::~Pause() { running = paused_; }

void forget_recordings() { generation += running == nullptr ? 1 : 0; }

std::uint64_t recording_generation() { return generation; }

Recording::Recording(Device device, Mode mode, const std::function<Array()>& step)
    : device_(device), mode_(mode), generation_(generation) {
  if (mode == Mode::Trial) {
    run(step);
    return;
  }
  values_on_device_ = Array::empty({kValueBytes}, DType::UInt8, device);
  graph_ = backend(device).capture([&] { run(step); });
}

void Recording::run(const std::function<Array()>& step) {
  const Pause restore_afterwards;
  running = this;
  let_keep(step());
  for (const auto& [key, finish] : std::exchange(at_end_, {})) finish();
  for (const auto& [address, block] : std::exchange(blocks_, {})) {
    if (block.made_inside && !block.may_be_kept && !block.storage.expired()) {
      obstruct("keeps a tensor that it made; return it, or copy_ it into one made beforehand");
    }
    if (block.made_inside || !written_.contains(address)) continue;
    on_replay([storage = block.storage] { storage.lock()->note_write("a replayed step"); });
  }
  if (is_stale()) obstruct("drops a tensor that it reads; change that one in place instead");
}

void Recording::obstruct(const std::string& what) {
  if (mode_ == Mode::Capture) {
    fail(
        "[StepGraph] while being captured, but not in its trial runs, the step {}; it must do the "
        "same at every call",
        what);
  }
  if (obstacle_.empty()) obstacle_ = "the step " + what;
}

bool Recording::at_end(const void* key, std::function<void()> finish) {
  if (at_end_.contains(key)) return false;
  at_end_[key] = std::move(finish);
  return true;
}

void Recording::let_keep(const Array& array) {
  if (!array.defined()) return;
  if (const auto found = blocks_.find(&array.storage()); found != blocks_.end())
    found->second.may_be_kept = true;
}

const void* Recording::place_value(std::span<const std::byte> first,
                                   std::function<void(std::byte*)> refresh) {
  const std::size_t offset = (values_.size() + 15) / 16 * 16;
  values_.resize(offset);
  values_.insert(values_.end(), first.begin(), first.end());
  if (std::ssize(values_) > kValueBytes) obstruct("makes too many calls of dropout and optimizers");
  if (mode_ == Mode::Trial) return nullptr;
  on_replay([this, offset, refresh = std::move(refresh)] { refresh(&values_[offset]); });
  return values_on_device_.data() + offset;
}

void Recording::note_new(const std::shared_ptr<Storage>& storage) {
  bytes_allocated_ += storage->bytes();
  blocks_[storage.get()] = {.storage = storage, .made_inside = true};
}

void Recording::note_use(const std::shared_ptr<Storage>& storage) {
  if (storage->device() != device_) obstruct("uses another GPU");
  if (blocks_.try_emplace(storage.get(), Block{storage}).second) outside_.push_back(storage);
}

void Recording::note_write(const Storage& storage) {
  if (storage.device().is_cpu()) obstruct("changes a tensor on the CPU");
  written_.insert(&storage);
}

bool Recording::is_stale() const {
  return generation_ != generation ||
         std::ranges::any_of(outside_, &std::weak_ptr<Storage>::expired);
}

bool Recording::assumptions_hold() const {
  return std::ranges::all_of(assumptions_, [](const auto& holds) { return holds(); });
}

void Recording::launch() {
  // For the first launch, the host code ran during capture.
  if (std::exchange(launched_, true)) {
    for (const auto& redo : redo_) redo();
  }
  if (!values_.empty())
    backend(device_).upload(values_.data(), values_on_device_.slice(0, 0, std::ssize(values_)));
  graph_->launch();
}

}  // namespace lockstep::detail
