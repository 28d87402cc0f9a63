// libsodium is loaded at its first use, so a program that runs on one host does not need it.

#include <array>

#include <sodium.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/library.hpp>
#include <lockstep/distributed/rendezvous/crypto.hpp>

namespace lockstep::detail::rendezvous {
namespace {

struct Sodium {
  Sodium() {
    if (library.find<decltype(sodium_init)>("sodium_init")() < 0)
      fail("[dist::run] libsodium cannot start");
  }

  const os::Library library{{LOCKSTEP_SODIUM_PATH, "libsodium.so.26", "libsodium.so.23"}};
  decltype(randombytes_buf)* const random =
      library.find<decltype(randombytes_buf)>("randombytes_buf");
  decltype(crypto_generichash)* const blake2b =
      library.find<decltype(crypto_generichash)>("crypto_generichash");
  decltype(sodium_memcmp)* const compare = library.find<decltype(sodium_memcmp)>("sodium_memcmp");
};

const Sodium& sodium() {
  static const Sodium loaded;
  return loaded;
}

std::string blake2b(std::string_view text, std::string_view key) {
  std::string hash(kMacBytes, '\0');
  sodium().blake2b(reinterpret_cast<unsigned char*>(hash.data()), hash.size(),
                   reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                   reinterpret_cast<const unsigned char*>(key.data()), key.size());
  return hash;
}

}  // namespace

std::string random_text() {
  std::array<std::uint64_t, 4> words{};
  sodium().random(words.data(), sizeof(words));
  return message("{:016x}{:016x}{:016x}{:016x}", words[0], words[1], words[2], words[3]);
}

// The key is hashed first, because BLAKE2b takes none that is longer than 64 bytes.
std::string mac_of(std::string_view text, std::string_view key) {
  return blake2b(text, blake2b(key, ""));
}

bool macs_are_equal(std::string_view a, std::string_view b) {
  return a.size() == b.size() && sodium().compare(a.data(), b.data(), a.size()) == 0;
}

}  // namespace lockstep::detail::rendezvous
