#include <cstring>
#include <thread>

#include <lockstep/core/os/tcp.hpp>
#include <lockstep/distributed/rendezvous/agent_store.hpp>

namespace lockstep::detail::rendezvous {
namespace {

/// The store's protocol as of PyTorch 2.2. A query is one of these bytes, followed by its
/// arguments. Numbers are in the machine's byte order, and a text follows its 8-byte length.
enum class Query : std::uint8_t { Validate = 0, Set = 1, Get = 3, Check = 5 };
constexpr std::uint32_t kValidationNumber = 0x3C85F7CE;
constexpr char kKeyIsPresent = 0;

constexpr std::uint64_t kMaxValueBytes = 1024;
constexpr std::chrono::seconds kStoreAnswersWithin{5};

class StoreClient {
 public:
  explicit StoreClient(const AgentStore& store)
      : stream_(os::TcpStream::connect(store.address, store.port)) {
    put(Query::Validate).put(kValidationNumber);
  }

  template <class Number>
  StoreClient& put(Number number) {
    outgoing_.append(reinterpret_cast<const char*>(&number), sizeof(number));
    return *this;
  }
  StoreClient& put_text(const std::string& text) {
    put(std::uint64_t{text.size()}).outgoing_ += text;
    return *this;
  }

  /// Sends what has been put, and returns the next `count` bytes of the answer.
  std::optional<std::string> take(std::size_t count) {
    std::string bytes;
    while (true) {
      stream_->write(outgoing_);
      stream_->read(bytes, count);
      if (bytes.size() == count) return bytes;
      if (stream_->state() != os::TcpStream::State::Open ||
          std::chrono::steady_clock::now() > deadline_)
        return std::nullopt;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  bool has(const std::string& key) {
    return put(Query::Check).put(std::uint64_t{1}).put_text(key).take(1) ==
           std::string(1, kKeyIsPresent);
  }

 private:
  std::unique_ptr<os::TcpStream> stream_;
  std::string outgoing_;
  std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + kStoreAnswersWithin;
};

}  // namespace

// The store does not answer a Set, so the check after it shows that it has arrived.
bool AgentStore::set(const std::string& key, const std::string& value) const {
  return StoreClient(*this).put(Query::Set).put_text(key).put_text(value).has(key);
}

std::optional<std::string> AgentStore::get(const std::string& key) const {
  StoreClient client(*this);
  if (!client.has(key)) return std::nullopt;
  std::uint64_t length = 0;
  const std::optional<std::string> header =
      client.put(Query::Get).put_text(key).take(sizeof(length));
  if (!header) return std::nullopt;
  std::memcpy(&length, header->data(), sizeof(length));
  return length <= kMaxValueBytes ? client.take(length) : std::nullopt;
}

}  // namespace lockstep::detail::rendezvous
