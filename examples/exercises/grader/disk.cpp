#include "grader/disk.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "grader/check.hpp"
#include "grader/log.hpp"

namespace course {

void Disk::Change::apply_to(Files& target) const {
  if (!removed.empty()) target.erase(removed);
  if (!written.empty()) target[written] = contents;
}

void Disk::foresee(const Disk& first_run) {
  foreseen = first_run.changes;
  users = first_run.users;
}

void Disk::change(const Change& change) {
  constexpr std::size_t kMostChanges = 200;
  if (changes.size() >= kMostChanges) {
    throw Failure("a few files for each rank", "one call changed the folder hundreds of times",
                  "A loop never ends, or it writes each element to a file of its own.");
  }
  change.apply_to(files);
  changes.push_back(change);
}

void Disk::use(const std::string& name, int rank, int phase, bool changes_it) {
  if (name.empty()) throw Error("[Folder] a file's name must not be empty");
  Users& known = users[{phase, name}];
  known.ranks.insert(rank);
  known.is_changed |= changes_it;
  expect_no_race();
}

void Disk::expect_no_race() const {
  for (const auto& [key, known] : users) {
    if (known.ranks.size() < 2 || !known.is_changed) continue;
    throw Failure("a collective between one rank's change to a file and another rank's use of it",
                  fmt::format("ranks {} used \"{}\" at the same time, and one of them changed it",
                              fmt::join(known.ranks, " and "), key.second),
                  "This is a race. Put the rank into the names of its files, let only one rank "
                  "change a file that all use, and order the steps with a barrier.");
  }
}

std::vector<Kill> Disk::kills() const {
  // Sort the changes, so that the result does not depend on how the threads were scheduled.
  std::vector<Change> ordered = changes;
  std::ranges::stable_sort(ordered, {}, [](const Change& c) { return std::pair(c.phase, c.rank); });
  std::vector<Kill> found;
  for (const Change& last : ordered) {
    const auto is_others = [&](const Change& c) {
      return c.phase == last.phase && c.rank != last.rank;
    };
    const bool has_others = std::ranges::any_of(ordered, is_others);
    for (const bool others_are_ahead : {false, true}) {
      if (others_are_ahead && !has_others) continue;
      Kill kill{before, fmt::format("rank {} {}", last.rank, last.description)};
      if (has_others)
        kill.moment += others_are_ahead ? ", behind the others" : ", ahead of the others";
      for (const Change& change : ordered) {
        if (is_others(change) ? others_are_ahead : &change <= &last) change.apply_to(kill.files);
      }
      found.push_back(kill);
    }
  }
  return found;
}

Folder::Folder(std::shared_ptr<Disk> disk, int rank, const Log& log)
    : disk_(std::move(disk)), rank_(rank), log_(&log) {}

int Folder::phase() const {
  return static_cast<int>(std::ranges::count_if(log_->events, [](const Event& event) {
    return event.kind == Event::Kind::Call && !event.is_async && event.peer < 0;
  }));
}

void Folder::write(const std::string& name, const Tensor& tensor) const {
  const Tensor copy = tensor.detach().clone();
  const std::scoped_lock lock(disk_->mutex);
  disk_->use(name, rank_, phase(), true);
  disk_->change({rank_, phase(), fmt::format("was writing \"{}\"", name), "", name});
  disk_->change({rank_, phase(), fmt::format("had just written \"{}\"", name), "", name, copy});
}

Tensor Folder::read(const std::string& name) const {
  const std::scoped_lock lock(disk_->mutex);
  disk_->use(name, rank_, phase(), false);
  const auto file = disk_->files.find(name);
  if (file == disk_->files.end()) throw Error(fmt::format("[read] there is no file \"{}\"", name));
  if (!file->second.defined()) throw Error(fmt::format("[read] \"{}\" is cut short", name));
  return file->second.clone();
}

bool Folder::exists(const std::string& name) const {
  const std::scoped_lock lock(disk_->mutex);
  disk_->use(name, rank_, phase(), false);
  return disk_->files.contains(name);
}

void Folder::rename(const std::string& from, const std::string& to) const {
  const std::scoped_lock lock(disk_->mutex);
  disk_->use(from, rank_, phase(), true);
  disk_->use(to, rank_, phase(), true);
  if (!disk_->files.contains(from))
    throw Error(fmt::format("[rename] there is no file \"{}\"", from));
  disk_->change({rank_, phase(), fmt::format("had just renamed \"{}\" to \"{}\"", from, to), from,
                 to, disk_->files[from]});
}

void Folder::remove(const std::string& name) const {
  const std::scoped_lock lock(disk_->mutex);
  disk_->use(name, rank_, phase(), true);
  if (disk_->files.contains(name))
    disk_->change({rank_, phase(), fmt::format("had just removed \"{}\"", name), name, ""});
}

std::vector<std::string> Folder::list() const {
  const std::scoped_lock lock(disk_->mutex);
  std::set<std::string> names;
  for (const auto& [name, contents] : disk_->files) names.insert(name);
  for (const Disk::Change& change : disk_->foreseen) {
    if (change.phase == phase() && change.rank != rank_ && !change.written.empty())
      names.insert(change.written);
  }
  return {names.begin(), names.end()};
}

}  // namespace course
