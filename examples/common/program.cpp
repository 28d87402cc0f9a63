#include "program.hpp"

#include <csignal>
#include <iostream>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/device.hpp>

namespace common {

int exit_code_of(const std::string& program, const std::function<int()>& body) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return body();
  } catch (const std::bad_alloc&) {
    std::cerr << program << ": out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << program << ": " << error.what() << '\n';
  }
  return 2;
}

void prepare_rank(const Flags& flags) {
  lockstep::set_allow_tf32(flags.precision == Precision::Tf32);
  lockstep::manual_seed(flags.seed);
}

}  // namespace common
