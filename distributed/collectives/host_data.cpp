// The first rank of a host to open a socket is the one that loads. It copies the data into shared
// memory, and passes that memory's descriptor over the socket. Only the ranks of the same host can
// reach the socket, so nothing here needs to know which ranks those are.

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/fd_server.hpp>
#include <lockstep/core/os/process.hpp>
#include <lockstep/core/os/shared_memory.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/host_data.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

constexpr const char* kLoadOnce = "load_once_per_host";

/// Walks through a block of memory, to write values or to read them back in the same order. Without
/// a block, writing only counts the bytes.
class BlockCursor {
 public:
  explicit BlockCursor(std::shared_ptr<std::byte> block = nullptr) : block_(std::move(block)) {}

  std::int64_t position() const { return position_; }

  void write_number(std::int64_t number) { write_bytes(&number, sizeof(number)); }
  std::int64_t read_number() {
    std::int64_t number = 0;
    std::memcpy(&number, advance(sizeof(number)), sizeof(number));
    return number;
  }

  void write_text(const std::string& text) {
    write_number(std::ssize(text));
    write_bytes(text.data(), std::ssize(text));
  }
  std::string read_text() {
    const std::int64_t length = read_number();
    return {reinterpret_cast<const char*>(advance(length)), static_cast<std::size_t>(length)};
  }

  void write_array(const Array& array) {
    write_number(static_cast<std::int64_t>(array.dtype()));
    write_number(static_cast<std::int64_t>(array.dim()));
    for (const std::int64_t size : array.shape()) write_number(size);
    align();
    const Array elements = block_ ? kernels::contiguous(array) : array;
    write_bytes(elements.data(), array.bytes());
  }
  /// Returns a view of the block, which keeps the block alive.
  Array read_array() {
    const auto dtype = static_cast<DType>(read_number());
    std::vector<std::int64_t> sizes(read_number());
    for (std::int64_t& size : sizes) size = read_number();
    align();
    const Shape shape = sizes;
    const std::int64_t bytes = product(shape) * element_size(dtype);
    const std::shared_ptr<std::byte> elements(block_, advance(bytes));
    return {std::make_shared<Storage>(elements, bytes), {shape, contiguous_strides(shape)}, dtype};
  }

 private:
  static constexpr std::int64_t kArrayAlignment = 64;

  std::byte* advance(std::int64_t bytes) {
    position_ += bytes;
    return block_ ? block_.get() + position_ - bytes : nullptr;
  }
  void align() { advance((kArrayAlignment - position_ % kArrayAlignment) % kArrayAlignment); }
  void write_bytes(const void* source, std::int64_t bytes) {
    std::byte* target = advance(bytes);
    if (target != nullptr && bytes > 0) std::memcpy(target, source, bytes);
  }

  std::shared_ptr<std::byte> block_;
  std::int64_t position_ = 0;
};

/// Returns the number of bytes written. A tensor that has several names is written once.
std::int64_t write_host_data(const HostData& loaded, BlockCursor cursor) {
  cursor.write_number(std::ssize(loaded.metadata));
  for (const auto& [name, text] : loaded.metadata) {
    cursor.write_text(name);
    cursor.write_text(text);
  }
  cursor.write_number(std::ssize(loaded.tensors));
  for (const auto& [name, tensor] : loaded.tensors) {
    const Array& array = array_of(kLoadOnce, tensor);
    const auto first = std::ranges::find_if(loaded.tensors, [&](const NamedTensor& other) {
      return array.is_same_view(array_of(kLoadOnce, other.second));
    });
    cursor.write_text(name);
    cursor.write_text(first->first);
    if (first->first == name) cursor.write_array(array);
  }
  return cursor.position();
}

HostData read_host_data(BlockCursor cursor) {
  HostData loaded;
  for (std::int64_t left = cursor.read_number(); left > 0; --left) {
    const std::string name = cursor.read_text();
    loaded.metadata[name] = cursor.read_text();
  }
  for (std::int64_t left = cursor.read_number(); left > 0; --left) {
    const std::string name = cursor.read_text();
    const std::string first = cursor.read_text();
    loaded.tensors.insert(name,
                          first == name ? wrap(cursor.read_array()) : loaded.tensors.at(first));
  }
  return loaded;
}

HostData require_on_cpu(HostData loaded) {
  for (const auto& [name, tensor] : loaded.tensors) {
    if (!tensor.device().is_cpu())
      fail("[{}] {} is on a GPU; load it onto the CPU, and move it later", kLoadOnce, quote(name));
  }
  return loaded;
}

/// Returns a name that is new for each call, and equal on the ranks that have the same `key`.
std::string socket_name_for(const std::string& key, const ProcessGroup& world) {
  std::random_device entropy;
  const std::string call = gather_text(message("{:x}-{:x}", entropy(), entropy()), world)[0];
  const std::vector<std::string> keys = gather_text(key, world);
  return message("lockstep-data-{}-{}-{}", os::user_id(), call,
                 std::ranges::find(keys, key) - keys.begin());
}

/// Gives `memory` to each rank that has no `server`, from the rank of its host that has one.
void pass_memory(std::optional<os::SharedMemory>& memory, const os::FdServer* server,
                 const std::string& name, const ProcessGroup& world) {
  // A thread answers the requests, so that this rank can wait in collectives, which notice a rank
  // that has died.
  std::jthread answering;
  if (server != nullptr && memory) {
    answering = std::jthread([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1)))
        server->serve(memory->descriptor());
    });
  }
  const auto is_waiting = [&] { return server == nullptr && !memory; };
  while (world.any(is_waiting())) {
    if (!is_waiting()) continue;
    if (const std::optional<int> descriptor = os::FdServer::fetch(name))
      memory.emplace(*descriptor);
  }
}

}  // namespace

HostData load_once_per_host(const ProcessGroup& world, const std::string& key,
                            const std::function<HostData()>& load, ProcessGroup::CallSite site) {
  named_barrier(world, kLoadOnce, site);
  const std::string name = socket_name_for(key, world);
  const std::unique_ptr<os::FdServer> server = os::FdServer::open(name);
  const bool is_wanted = std::ranges::count(gather_text(server ? "" : name, world), name) > 0;

  HostData loaded;
  std::optional<os::SharedMemory> memory;
  all_or_none(world, [&] {
    if (!server) return;
    loaded = require_on_cpu(load());
    if (!is_wanted) return;
    const std::int64_t bytes = write_host_data(loaded, BlockCursor());
    write_host_data(loaded, BlockCursor(memory.emplace().map(0, bytes)));
    loaded = {};
    empty_cache(Device::cpu());
  });
  pass_memory(memory, server.get(), name, world);
  return memory ? read_host_data(BlockCursor(memory->map_private())) : loaded;
}

}  // namespace lockstep::dist
