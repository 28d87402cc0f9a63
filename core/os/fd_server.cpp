#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/fd_server.hpp>

namespace lockstep::detail::os {
namespace {

constexpr int kReplyTimeoutMilliseconds = 1000;

struct Address {
  explicit Address(const std::string& name) {
    local.sun_family = AF_UNIX;
    // The first byte stays zero, which makes the name abstract.
    length = offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(local.sun_path + 1, sizeof(local.sun_path) - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&local); }

  sockaddr_un local{};
  socklen_t length;
};

/// A socket message with room for one descriptor. It also has one byte of data, because a
/// descriptor cannot be sent alone.
struct FdMessage {
  FdMessage() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

int new_socket() {
  const int number = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (number < 0) fail("[dist::run] cannot make a socket to meet the ranks: {}", last_error());
  return number;
}

/// Any user can bind or connect to an abstract name. So each end asks the kernel which user owns
/// the other end.
bool peer_is_this_user(const Descriptor& connection) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(connection.number(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

std::unique_ptr<FdServer> FdServer::open(const std::string& name) {
  auto server = std::make_unique<FdServer>(new_socket());
  const Address address(name);
  const int number = server->socket_.number();
  if (bind(number, address.get(), address.length) == 0 && listen(number, SOMAXCONN) == 0) {
    return server;
  }
  if (errno == EADDRINUSE) return nullptr;
  fail("[dist::run] cannot listen for the other ranks: {}", last_error());
}

void FdServer::serve(int descriptor) const {
  while (true) {
    const Descriptor client(accept4(socket_.number(), nullptr, nullptr, SOCK_CLOEXEC));
    if (client.number() < 0) return;
    if (!peer_is_this_user(client)) continue;
    FdMessage reply;
    cmsghdr* rights = CMSG_FIRSTHDR(&reply.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
    // A failure can be ignored, since a client that gets no reply asks again.
    sendmsg(client.number(), &reply.header, MSG_NOSIGNAL);
  }
}

std::optional<int> FdServer::fetch(const std::string& name) {
  const Descriptor server(new_socket());
  const Address address(name);
  if (connect(server.number(), address.get(), address.length) != 0) return std::nullopt;
  if (!peer_is_this_user(server)) {
    fail("[dist::run] another user's process holds this job's socket, {}; start the job again",
         quote(name));
  }
  pollfd readable{server.number(), POLLIN, 0};
  poll(&readable, 1, kReplyTimeoutMilliseconds);
  FdMessage reply;
  if (recvmsg(server.number(), &reply.header, MSG_CMSG_CLOEXEC) != 1) return std::nullopt;
  const cmsghdr* rights = CMSG_FIRSTHDR(&reply.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return std::nullopt;
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(int));
  return descriptor;
}

}  // namespace lockstep::detail::os
