#include <lockstep/core/message.hpp>
#include <lockstep/distributed/rendezvous/crypto.hpp>

namespace lockstep::detail::rendezvous {
namespace {

[[noreturn]] void refuse_without_sodium() {
  fail(
      "[dist::run] the hosts of a job prove their key with libsodium, and Lockstep was built "
      "without it; install libsodium-dev and build again");
}

}  // namespace

std::string random_text() { refuse_without_sodium(); }
std::string mac_of(std::string_view /*text*/, std::string_view /*key*/) { refuse_without_sodium(); }
bool macs_are_equal(std::string_view /*a*/, std::string_view /*b*/) { refuse_without_sodium(); }

}  // namespace lockstep::detail::rendezvous
