#include <filesystem>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/private_file.hpp>
#include <lockstep/distributed/rendezvous/crypto.hpp>
#include <lockstep/distributed/rendezvous/job_key.hpp>

namespace lockstep::detail::rendezvous {
namespace {

/// A secret that was typed, or read from a file, may end in a line break on some hosts only.
std::string without_space_at_end(std::string text) {
  return text.erase(text.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace

std::string find_job_key(const char* op) {
  std::string key = without_space_at_end(os::get_env("LOCKSTEP_JOB_SECRET").value_or(""));
  if (!key.empty()) return key;

  const std::string fresh = random_text() + '\n';
  std::string problem = "HOME is not set";
  if (const std::optional<std::string> home = os::get_env("HOME")) {
    const std::string path = std::filesystem::path(*home) / ".lockstep/job-key";
    try {
      key = without_space_at_end(os::read_or_create_private_file(path, fresh));
      if (!key.empty()) return key;
      problem = quote(path) + " is empty";
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  fail("[{}] a job on several hosts needs a key, and {}; {}", op, problem, kHowToGiveKey);
}

}  // namespace lockstep::detail::rendezvous
