// Gives the input to rank 0 as the bytes of a stranger's connection, and to each message's decoder.

#include <array>

#include <sys/socket.h>

#include <lockstep/distributed/rendezvous/server.hpp>

#include "harness.hpp"

namespace {

using namespace lockstep::detail;

void send_to_server(std::string bytes) {
  std::array<int, 2> ends{};
  fuzz::require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "no socket");
  os::TcpStream stranger(ends[0]);
  rendezvous::Server server("the key", "the job", {0, 2, "", "", "", ""});
  server.add(std::make_unique<os::TcpStream>(ends[1]));
  // The bytes arrive in pieces, so that messages are split too.
  for (std::size_t length = 1; !bytes.empty(); length *= 3) {
    std::string piece = bytes.substr(0, length);
    bytes.erase(0, length);
    stranger.write(piece);
    server.poll();
  }
  fuzz::require(server.missing_ranks().size() == 1, "a stranger has joined");
}

/// What `decode` accepts must survive being encoded and decoded again.
template <class Decode>
void try_decoder(const std::string& bytes, const Decode& decode) {
  std::string encoded;
  try {
    encoded = decode(bytes).encode();
  } catch (const lockstep::Error&) {
    return;
  }
  fuzz::require(decode(encoded).encode() == encoded, "a message has changed");
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer requires this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  const std::string input(reinterpret_cast<const char*>(bytes), size);
  send_to_server(input);
  try_decoder(input, rendezvous::Greeting::decode);
  try_decoder(input, rendezvous::Member::decode);
  try_decoder(input, [](const std::string& text) { return rendezvous::Roster::decode(text, 2); });
  return 0;
}
