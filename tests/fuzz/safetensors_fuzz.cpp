#include <lockstep/data/safetensors.hpp>

#include "harness.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer requires this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  return fuzz::try_input(bytes, size, lockstep::data::load_safetensors);
}
