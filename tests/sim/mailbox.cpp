#include "mailbox.hpp"

#include <cstdlib>
#include <fstream>

#include "machine.hpp"

namespace sim {

namespace fs = std::filesystem;

std::string Mailbox::make_folder() {
  std::string pattern = fs::temp_directory_path() / "lockstep-sim-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fault("cannot make " + pattern);
  return pattern;
}

fs::path Mailbox::file(const std::string& round, int rank) const {
  return folder_ / (round + "-" + std::to_string(rank));
}

bool Mailbox::all_exist(const std::string& round) const {
  for (int rank = 0; rank < size_; ++rank) {
    if (!fs::exists(file(round, rank))) return false;
  }
  return true;
}

void Mailbox::post(const std::string& message) {
  // Everyone posted the last round, and so has finished reading the one before.
  fs::remove(file(std::to_string(round_ - 1), rank_));
  std::ofstream(file("draft", rank_), std::ios::binary) << message;
  fs::rename(file("draft", rank_), file(std::to_string(++round_), rank_));
}

std::optional<std::vector<std::string>> Mailbox::collect() const {
  if (!all_exist(std::to_string(round_))) return std::nullopt;
  std::vector<std::string> messages;
  for (int rank = 0; rank < size_; ++rank) {
    const fs::path path = file(std::to_string(round_), rank);
    std::string& message = messages.emplace_back(fs::file_size(path), '\0');
    std::ifstream(path, std::ios::binary).read(message.data(), std::ssize(message));
  }
  return messages;
}

void Mailbox::leave() const {
  std::ofstream(file("left", rank_)).close();
  if (std::error_code ignored; all_exist("left")) fs::remove_all(folder_, ignored);
}

}  // namespace sim
