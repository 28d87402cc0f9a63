// The data of lockstep-mlp's ranks: one copy on a host, and the same on every rank.

#include <set>
#include <sstream>

#include <unistd.h>

#include "tables.hpp"

using namespace test;

namespace {

/// Starts two ranks by hand, each in its own folder and with its own flags, and returns rank 0's
/// outcome, with what both wrote to stderr.
Outcome run_by_hand(const std::array<const TempFolder*, 2>& folders,
                    const std::array<std::string, 2>& flags) {
  const auto start = [&](int rank) {
    const std::string number = std::to_string(rank);
    return Subprocess({"env", "-C", folders.at(rank)->path(), program_path("lockstep-mlp"),
                       "--device=cpu", "--threads=1", "--hidden=4", "--epochs=1", flags.at(rank)},
                      {"RANK=" + number, "LOCAL_RANK=" + number, "WORLD_SIZE=2",
                       "LOCAL_WORLD_SIZE=2", "MASTER_PORT=" + std::to_string(getpid())});
  };
  Subprocess first = start(0);
  Subprocess second = start(1);
  Outcome outcome = first.wait();
  outcome.err.text += second.wait().err.text;
  return outcome;
}

}  // namespace

TEST_CASE("ranks that hold different data are refused, and equal copies are not") {
  Rows swapped = plants();
  for (Strings& row : swapped)
    row[3] = row[3] == "fern" ? "moss" : row[3] == "moss" ? "fern" : row[3];
  const TempFolder here;
  const TempFolder there;
  const std::string first = std::filesystem::canonical(here.write("a.csv", csv(plants())));
  const std::string second = std::filesystem::canonical(there.write("a.csv", csv(swapped)));
  const std::string names =
      "different data: rank 0 has read '" + first + "', and rank 1 has read '" + second + "'";
  check_refused(run_by_hand({&here, &here}, {"--data=a.csv", "--data=" + second}), names);
  check_refused(run_by_hand({&here, &there}, {"--data=a.csv", "--data=a.csv"}), names);

  there.write("a.csv", csv(plants()));
  const Outcome equal = run_by_hand({&here, &here}, {"--data=a.csv", "--data=" + second});
  CHECK_MESSAGE(equal.code == 0, equal.err);
}

TEST_CASE("the ranks of a host map one copy of the data") {
  const Trainer trainer;
  const Subprocess job({program_path("lockstep-mlp"), "--device=cpu", "--threads=1", "--ranks=2",
                        "--data", trainer.write("a.csv", csv(plants())), "--epochs=100000000"});
  REQUIRE(eventually([&] { return job.output_so_far() == has("epoch "); }));
  std::multiset<std::string> inodes;
  for (const int rank : children_of(job.pid())) {
    for (const std::string& line :
         Text{read_file("/proc/" + std::to_string(rank) + "/maps")}.lines()) {
      std::string skipped, access, inode, name;
      std::istringstream(line) >> skipped >> access >> skipped >> skipped >> inode >> name;
      if (access == "rw-p" && name == "/memfd:lockstep") inodes.insert(inode);
    }
  }
  REQUIRE(inodes.size() == 2);
  CHECK(*inodes.begin() == *inodes.rbegin());
}
