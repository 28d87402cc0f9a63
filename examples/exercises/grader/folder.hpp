#pragma once

// The folder of exercise 12. It lives in memory, and remembers each change, so that the grader can
// rebuild what a kill at any moment would have left.

#include <memory>
#include <string>
#include <vector>

#include "grader/group.hpp"

namespace course {

struct Disk;

/// One rank's handle on a folder that all ranks share. Each file holds one tensor.
class Folder {
 public:
  Folder(std::shared_ptr<Disk> disk, int rank, const Log& log);

  /// Writes a copy of `tensor` to the file `name`, in place of what that held. It is not atomic: a
  /// kill can leave the file cut short, and the old contents are then lost too.
  void write(const std::string& name, const Tensor& tensor) const;
  /// Returns a copy of the file's tensor. Throws `Error` if the file is missing or cut short.
  Tensor read(const std::string& name) const;
  /// Returns whether there is such a file, even one that is cut short.
  bool exists(const std::string& name) const;
  /// Gives a file another name, and replaces any file that had it. It is atomic. Throws `Error` if
  /// there is no file `from`.
  void rename(const std::string& from, const std::string& to) const;
  /// Removes the file, if there is one. It is atomic.
  void remove(const std::string& name) const;
  /// Returns the names of all files, in alphabetical order.
  std::vector<std::string> list() const;

 private:
  /// Returns the number of blocking collectives that this rank has called.
  int phase() const;

  std::shared_ptr<Disk> disk_;
  int rank_;
  const Log* log_;
};

}  // namespace course
