#pragma once

// What the rendezvous needs from libsodium. sodium.cpp defines these functions, or no_sodium.cpp in
// a build without it.

#include <string>
#include <string_view>

namespace lockstep::detail::rendezvous {

inline constexpr std::size_t kMacBytes = 32;

/// Returns 32 bytes that nobody can guess, as hexadecimal text.
std::string random_text();
/// Returns a message authentication code (MAC) for `text`. Only someone who has `key` can make it.
std::string mac_of(std::string_view text, std::string_view key);
/// Compares two MACs in a time that does not reveal where they differ.
bool macs_are_equal(std::string_view a, std::string_view b);

}  // namespace lockstep::detail::rendezvous
