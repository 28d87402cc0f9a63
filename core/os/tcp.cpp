#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/tcp.hpp>

namespace lockstep::detail::os {
namespace {

struct IpAddress {
  /// Looks `name` up. If that fails, the family is AF_UNSPEC, and no socket can be made for it.
  static IpAddress of(const std::string& name, int port, int family = AF_UNSPEC) {
    addrinfo wanted{};
    wanted.ai_family = family;
    wanted.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    IpAddress address;
    if (getaddrinfo(name.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0)
      return address;
    address.length = found->ai_addrlen;
    std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return address;
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  int new_socket(int type) const {
    return socket(storage.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  }

  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);
};

/// Returns the numeric form of an address, or nothing if it is not one of IP.
std::optional<std::string> address_text(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
    return std::nullopt;
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

/// The kernel's own timeout starts again when data is sent to a silent peer, and so can take twice
/// the limit. This looks at the peer's last answer instead.
bool has_gone_silent(int socket) {
  tcp_info info{};
  socklen_t length = sizeof(info);
  return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
         info.tcpi_state == TCP_ESTABLISHED && info.tcpi_probes + info.tcpi_retransmits > 2 &&
         std::chrono::milliseconds(info.tcpi_last_ack_recv) >= TcpStream::kSilenceLimit;
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string host_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return boot + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
}

std::optional<std::string> resolve(const std::string& name) {
  if (auto found = address_text(IpAddress::of(name, 0, AF_INET).get())) return found;
  return address_text(IpAddress::of(name, 0, AF_INET6).get());
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::optional<std::string> own_address_towards(const std::string& address) {
  // Connecting a UDP socket only looks up the route.
  IpAddress peer = IpAddress::of(address, 9);
  const Descriptor probe(peer.new_socket(SOCK_DGRAM));
  IpAddress own;
  if (probe.number() < 0 || ::connect(probe.number(), peer.get(), peer.length) != 0 ||
      getsockname(probe.number(), own.get(), &own.length) != 0)
    return std::nullopt;
  return address_text(own.get());
}

std::optional<std::string> interface_of(const std::string& own_address) {
  if (is_loopback(own_address)) return "lo";
  ifaddrs* all = nullptr;
  std::string name;
  if (getifaddrs(&all) != 0) fail("[dist::run] cannot list the interfaces: {}", last_error());
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    if (address_text(each->ifa_addr) == own_address && (each->ifa_flags & IFF_RUNNING) != 0)
      name = each->ifa_name;
  }
  freeifaddrs(all);
  if (name.empty()) return std::nullopt;
  return name.substr(0, name.find(':'));  // "eth0:1" is a further address of eth0.
}

std::unique_ptr<TcpStream> TcpStream::connect(const std::string& address, int port) {
  IpAddress peer = IpAddress::of(address, port);
  auto stream = std::make_unique<TcpStream>(peer.new_socket(SOCK_STREAM), address);
  if (::connect(stream->socket_.number(), peer.get(), peer.length) != 0) stream->note_error();
  return stream;
}

TcpStream::TcpStream(int socket, std::string peer) : socket_(socket), peer_(std::move(peer)) {
  constexpr int kProbeEverySeconds = 2;
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kProbeEverySeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kProbeEverySeconds);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT,
             std::chrono::milliseconds(kSilenceLimit).count());
}

void TcpStream::note_error() {
  if (errno == EAGAIN || errno == EINTR || errno == EINPROGRESS || state_ != State::Open) return;
  const bool is_silent = errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH;
  state_ = is_silent ? State::Silent : State::Closed;
}

void TcpStream::read(std::string& bytes, std::size_t most) {
  std::array<char, 16384> block;
  while (bytes.size() < most) {
    const ssize_t count =
        recv(socket_.number(), block.data(), std::min(block.size(), most - bytes.size()), 0);
    if (count < 0) {
      note_error();
      if (has_gone_silent(socket_.number())) state_ = State::Silent;
      return;
    }
    if (count == 0) {
      if (state_ == State::Open) state_ = State::Closed;
      return;
    }
    bytes.append(block.data(), count);
  }
}

void TcpStream::write(std::string& bytes) {
  if (bytes.empty()) return;
  const ssize_t count = send(socket_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count < 0) return note_error();
  bytes.erase(0, count);
}

std::unique_ptr<TcpListener> TcpListener::open(const char* op, const std::string& address,
                                               int port) {
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  IpAddress own = IpAddress::of(address, port);
  auto listener = std::make_unique<TcpListener>(own.new_socket(SOCK_STREAM));
  const int socket = listener->socket_.number();
  if (socket < 0) fail("[{}] cannot make a socket for {}: {}", op, address, last_error());
  // Without this, the connections of a job that has just ended would keep the port for a minute.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(socket, own.get(), own.length) == 0 && listen(socket, SOMAXCONN) == 0) return listener;
  if (errno == EADDRINUSE) return nullptr;
  const std::string cause = last_error();
  fail("[{}] cannot listen on port {} of {}: {}", op, port, address, cause);
}

int TcpListener::port() const {
  IpAddress own;
  getsockname(socket_.number(), own.get(), &own.length);
  // The port has the same place in an IPv6 address.
  return ntohs(reinterpret_cast<const sockaddr_in*>(own.get())->sin_port);
}

void TcpListener::stop_listening() const {
  set_option(socket_.number(), SOL_SOCKET, SO_REUSEADDR, 0);
  shutdown(socket_.number(), SHUT_RD);
}

std::unique_ptr<TcpStream> TcpListener::accept() const {
  IpAddress peer;
  const int socket =
      accept4(socket_.number(), peer.get(), &peer.length, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket < 0) return nullptr;
  return std::make_unique<TcpStream>(socket, address_text(peer.get()).value_or(""));
}

}  // namespace lockstep::detail::os
