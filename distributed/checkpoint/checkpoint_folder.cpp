#include <mutex>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/checkpoint/checkpoint_folder.hpp>
#include <lockstep/distributed/job/exit_report.hpp>

namespace lockstep::detail {

namespace fs = std::filesystem;

namespace {

/// A folder that a run has restored from or saved to. A run may make a new `Checkpoint` for each
/// save, and one process may hold several runs. So a run is known by the objects that it owns.
struct FolderUse {
  std::weak_ptr<const void> owner;
  fs::path folder;
  bool restored;
};
std::mutex folder_uses_mutex;
std::vector<FolderUse> folder_uses;

void require_kept(const std::error_code& error, const fs::path& file) {
  if (error) fail("[Checkpoint] cannot write {}: {}", quote(file.string()), error.message());
}

}  // namespace

CheckpointFolder::CheckpointFolder(fs::path path, int keep, std::chrono::seconds patience)
    : path_(std::move(path)), keep_(keep) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (!error) canonical_path_ = fs::canonical(path_, error);
  if (error)
    fail("[Checkpoint] cannot make the folder {}: {}", quote(path_.string()), error.message());
  lock_ = os::lock_folder(path_, patience);
  if (!lock_) fail("[Checkpoint] another job is using {}", quote(path_.string()));
  // Try creating a file now, so that a read-only folder is reported before training starts.
  const os::ReplacingFile trial("Checkpoint", file());
}

fs::path CheckpointFolder::file(int age) const {
  return path_ / (age == 0 ? "checkpoint.safetensors" : message("checkpoint-{}.safetensors", age));
}

bool CheckpointFolder::has_file(int age) const { return fs::exists(fs::symlink_status(file(age))); }

// Restoring.

std::unique_ptr<CheckpointReader> CheckpointFolder::open_newest() {
  const auto has_older = [this](int age) { return age + 1 < keep_ && has_file(age + 1); };
  if (!has_file(0) && !has_older(0)) return nullptr;
  std::string problems;
  for (int age = 0;; ++age) {
    try {
      auto reader = std::make_unique<CheckpointReader>(file(age));
      // Damage to a tensor would otherwise show only when it is too late to choose another file.
      if (age > 0 || has_older(age)) {
        for (const auto& entry : reader->file().header().entries) reader->read(entry);
      }
      newest_is_damaged_ = age > 0;
      if (age > 0)
        report(message("{}; falling back to the older {}", problems, quote(file(age).string())));
      return reader;
    } catch (const UnknownFormat&) {
      throw;
    } catch (const Error& error) {
      problems += message("{}{}", age > 0 ? "; " : "", error.what());
      if (!has_older(age)) throw Error(problems);
    }
  }
}

void CheckpointFolder::note_restored(const TrackedTensors& tensors) { note_use(tensors, true); }

// Saving.

std::shared_ptr<void> CheckpointFolder::begin_save(const TrackedTensors& tensors,
                                                   const std::string& restarter) const {
  if ((has_file(0) || has_file(1)) && !belongs_to_run(tensors) && !was_written_under(restarter)) {
    fail(
        "[Checkpoint] {} holds a checkpoint that this run did not restore, and a save would "
        "replace it; call restore() first, or use an empty folder",
        quote(path_.string()));
  }
  note_use(tensors, false);
  os::ReplacingFile::remove_drafts(file());
  const auto remove_replaced = [replaced = replaced_file()](void* /*unused*/) {
    std::error_code ignored;
    fs::remove(replaced, ignored);
  };
  remove_replaced(nullptr);  // A job that was killed may have left it.
  std::shared_ptr<void> clean_up(nullptr, remove_replaced);
  // A second name keeps the old file alive. Renaming it would leave a moment without a newest one.
  if (keep_ > 1 && !newest_is_damaged_ && fs::exists(file())) {
    std::error_code error;
    fs::create_hard_link(fs::canonical(file()), replaced_file(), error);
    if (error) fs::copy_file(file(), replaced_file(), error);  // Some file systems have no links.
    require_kept(error, file(1));
  }
  return clean_up;
}

void CheckpointFolder::end_save() {
  newest_is_damaged_ = false;
  if (!fs::exists(replaced_file())) return;
  int oldest = 1;
  while (oldest + 1 < keep_ && has_file(oldest)) ++oldest;
  for (int age = oldest; age > 0; --age) {
    std::error_code error;
    fs::rename(age > 1 ? file(age - 1) : replaced_file(), file(age), error);
    require_kept(error, file(age));
  }
}

// Which run a folder belongs to.

/// Returns this object, and the memory of the first tensor of each tracked object.
std::vector<std::shared_ptr<const void>> CheckpointFolder::owners(
    const TrackedTensors& tensors) const {
  std::vector<std::shared_ptr<const void>> all{shared_from_this()};
  std::string object;
  for (const auto& [name, tensor] : tensors.all()) {
    if (!object.empty() && name.starts_with(object)) continue;
    object = name.substr(0, name.find('/') + 1);
    all.emplace_back(array_of("Checkpoint", tensor).shared_storage());
  }
  return all;
}

void CheckpointFolder::note_use(const TrackedTensors& tensors, bool restored) const {
  const std::scoped_lock lock(folder_uses_mutex);
  for (const std::shared_ptr<const void>& owner : owners(tensors)) {
    std::erase_if(folder_uses, [&](const FolderUse& use) {
      return use.owner.expired() || (use.owner.lock() == owner && use.folder == canonical_path_ &&
                                     use.restored == restored);
    });
    folder_uses.push_back({owner, canonical_path_, restored});
  }
}

bool CheckpointFolder::was_written_under(const std::string& restarter) const {
  return !restarter.empty() && has_file(0) &&
         CheckpointReader(file()).fact(kRestarterFact) == restarter;
}

/// A run may replace what it has restored or saved. A resumed run may also write to its other
/// folders, such as that of its best model, since its earlier part filled them.
bool CheckpointFolder::belongs_to_run(const TrackedTensors& tensors) const {
  const std::vector<std::shared_ptr<const void>> own = owners(tensors);
  const std::scoped_lock lock(folder_uses_mutex);
  return std::ranges::any_of(folder_uses, [&](const FolderUse& use) {
    if (use.folder != canonical_path_) return use.restored && !use.owner.expired();
    return std::ranges::find(own, use.owner.lock()) != own.end();
  });
}

}  // namespace lockstep::detail
