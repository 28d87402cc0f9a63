#include <algorithm>
#include <utility>

#include <lockstep/core/background_write.hpp>
#include <lockstep/core/capture/command_list.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/kernels/backend.hpp>

namespace lockstep::detail {
namespace {

/// What the event from `add_collective` points to. It is filled in when the collective is launched.
struct PendingCollective {
  Event finished;
  std::vector<Array> arrays;
};
/// An `Event` has no type, so `is_collective` recognises a `PendingCollective` by its deleter.
using PendingDeleter = std::default_delete<PendingCollective>;

}  // namespace

CommandList::CommandList(Device device, Arrays inputs) : device_(device) {
  for (const Array& input : inputs) {
    inputs_.push_back(input.as_bytes());
    signature_.push_back(inputs_.back().bytes());
  }
}

// Give memory to every temporary that outlives the list. It has none yet if no command used it, or
// if the list never ran.
CommandList::~CommandList() {
  clear_pending();
  try {
    for (const auto& storage : surviving_temporaries()) storage->allocate();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): running the list has failed already.
  }
}

std::shared_ptr<Storage> CommandList::make_temporary(std::int64_t bytes) {
  auto storage = std::make_shared<Storage>(bytes, device_, Storage::Unallocated{});
  temporary_index_[storage.get()] = temporaries_.size();
  temporaries_.push_back({storage, bytes});
  signature_.push_back(bytes);
  return storage;
}

CommandList::Operand CommandList::operand_for(const Array& array) {
  Operand operand{Operand::Kind::External, 0, nullptr, array.layout(), array.dtype()};
  if (!array.defined()) return operand;
  if (const auto found = temporary_index_.find(&array.storage()); found != temporary_index_.end()) {
    operand.kind = Operand::Kind::Temporary;
    operand.index = found->second;
    temporaries_[operand.index].last_command = commands_.size();
    return operand;
  }
  const std::int64_t size = element_size(array.dtype());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Layout& range = inputs_[i].layout();
    if (&inputs_[i].storage() != &array.storage() || array.layout().offset * size < range.offset ||
        array.layout().end() * size > range.end())
      continue;
    operand.kind = Operand::Kind::Input;
    operand.index = i;
    operand.layout.offset -= range.offset / size;
    return operand;
  }
  operand.external = array.shared_storage();
  return operand;
}

void CommandList::add(std::span<const std::int64_t> settings, Arrays arrays, std::size_t outputs,
                      Launch launch) {
  for (const Array& array : arrays) array.wait_for_background_writes();
  for (const Array& output : arrays.last(outputs)) {
    if (!output.defined() || output.storage().is_pending()) continue;
    output.storage().set_pending(true);
    pending_.push_back(output.shared_storage());
  }
  // Every lambda has a type of its own, so the type of `launch` tells the kernels apart.
  const auto kernel = reinterpret_cast<std::intptr_t>(&launch.target_type());
  signature_.insert(signature_.end(), {kernel, std::ssize(settings), std::ssize(arrays)});
  signature_.insert(signature_.end(), settings.begin(), settings.end());
  Command command{{}, std::move(launch)};
  command.operands.reserve(arrays.size());
  for (const Array& array : arrays) {
    const auto& [kind, index, external, layout, dtype] =
        command.operands.emplace_back(operand_for(array));
    const std::int64_t identity = external ? reinterpret_cast<std::intptr_t>(external->data())
                                           : static_cast<std::int64_t>(index);
    signature_.insert(signature_.end(),
                      {static_cast<std::int64_t>(kind), identity, static_cast<std::int64_t>(dtype),
                       layout.offset, std::ssize(layout.shape)});
    signature_.insert(signature_.end(), layout.shape.begin(), layout.shape.end());
    signature_.insert(signature_.end(), layout.strides.begin(), layout.strides.end());
  }
  commands_.push_back(std::move(command));
}

std::size_t CommandList::add_dynamic_bytes(std::span<const std::byte> value) {
  constexpr std::size_t kAlignment = 16;
  const std::size_t offset = (dynamic_args_.size() + kAlignment - 1) / kAlignment * kAlignment;
  dynamic_args_.resize(offset);
  dynamic_args_.insert(dynamic_args_.end(), value.begin(), value.end());
  return offset;
}

Event CommandList::add_collective(std::span<const std::int64_t> settings, Arrays arrays,
                                  Stream& stream, std::shared_ptr<void> group, Launch launch) {
  const std::shared_ptr<PendingCollective> pending(new PendingCollective, PendingDeleter{});
  add(settings, arrays, 1,
      [this, pending, &stream, launch = std::move(launch)](Arrays with_memory) {
        stream.wait(backend(device_).compute_stream().record());
        launch(with_memory);
        *pending = {stream.record(), {with_memory.begin(), with_memory.end()}};
      });
  groups_.push_back(std::move(group));
  unjoined_.push_back(pending);
  return pending;
}

bool CommandList::is_collective(const Event& event) {
  return std::get_deleter<PendingDeleter>(event) != nullptr;
}

void CommandList::join(const Event& collective) {
  const auto place = std::ranges::find(unjoined_, collective);
  if (place == unjoined_.end()) return;
  const std::array<std::int64_t, 1> settings{place - unjoined_.begin()};
  add(settings, {}, 0,
      [this, pending = std::static_pointer_cast<PendingCollective>(collective)](Arrays) {
        backend(device_).compute_stream().wait(pending->finished);
        *pending = {};
      });
  unjoined_.erase(place);
}

void CommandList::join_all() {
  while (!unjoined_.empty()) join(Event(unjoined_.back()));
}

void CommandList::clear_pending() {
  for (const auto& written : std::exchange(pending_, {})) {
    if (const auto storage = written.lock()) storage->set_pending(false);
  }
}

std::vector<std::shared_ptr<Storage>> CommandList::surviving_temporaries() const {
  std::vector<std::shared_ptr<Storage>> alive;
  for (const Temporary& temporary : temporaries_) {
    if (auto storage = temporary.storage.lock()) alive.push_back(std::move(storage));
  }
  return alive;
}

const CommandList::Signature& CommandList::close() {
  join_all();
  clear_pending();
  // Which temporaries outlive the step is part of the signature, since a graph must not reuse their
  // memory for anything else.
  for (const Temporary& temporary : temporaries_)
    signature_.push_back(temporary.storage.expired() ? 0 : 1);
  return signature_;
}

Array CommandList::array_for(const Operand& operand) {
  Layout layout = operand.layout;
  if (operand.kind == Operand::Kind::External) return {operand.external, layout, operand.dtype};
  if (operand.kind == Operand::Kind::Input) {
    const Array& input = inputs_[operand.index];
    layout.offset += input.layout().offset / element_size(operand.dtype);
    return {input.shared_storage(), layout, operand.dtype};
  }
  Temporary& temporary = temporaries_[operand.index];
  // If the step has already dropped this temporary, make a new storage for the commands to use.
  if (!temporary.memory) temporary.memory = temporary.storage.lock();
  if (!temporary.memory) temporary.memory = std::make_shared<Storage>(temporary.bytes, device_);
  temporary.memory->allocate();
  return {temporary.memory, layout, operand.dtype};
}

void CommandList::run() {
  const IgnoreBackgroundWrites joined_by_add;
  join_all();
  clear_pending();
  std::vector<Command> commands = std::exchange(commands_, {});
  for (std::size_t i = 0; i < commands.size(); ++i) {
    const Command command = std::move(commands[i]);
    std::vector<Array> arrays;
    arrays.reserve(command.operands.size());
    for (const Operand& operand : command.operands) arrays.push_back(array_for(operand));
    command.launch(arrays);
    // Free each temporary after its last use, so that later commands can reuse its memory.
    for (const Operand& operand : command.operands) {
      if (operand.kind == Operand::Kind::Temporary && temporaries_[operand.index].last_command == i)
        temporaries_[operand.index].memory.reset();
    }
  }
  for (const auto& storage : surviving_temporaries()) storage->allocate();
  temporaries_.clear();
  temporary_index_.clear();
  groups_.clear();
}

}  // namespace lockstep::detail
