#include <array>
#include <mutex>
#include <set>

#include <mpi.h>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/net/mpi_network.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail::net {
namespace {

/// Guards the calls into MPI. Sending, receiving and testing never block, so the threads can take
/// turns.
std::mutex mpi_mutex;

void check(int status, const char* what) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw dist::CollectiveError(message("[MPI] cannot {}: {}", what, text.data()));
}

/// Returns a name such as "Open MPI v4.1.4".
std::string library_name() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

class MpiMessages final : public Messages, NonCopyable {
 public:
  MpiMessages(MPI_Comm world, std::vector<Array> owners)
      : world_(world), owners_(std::move(owners)) {}

  ~MpiMessages() override {
    if (pending_.empty()) return;
    const std::scoped_lock lock(mpi_mutex);
    keep_until_exit(owners_);
    for (Pending& one : pending_) {
      if (one.request == MPI_REQUEST_NULL) continue;
      if (one.is_receive) MPI_Cancel(&one.request);
      MPI_Request_free(&one.request);
    }
  }

  void send(int rank, int tag, Bytes bytes) override {
    const std::scoped_lock lock(mpi_mutex);
    pending_.push_back({rank, false});
    check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, rank, tag, world_,
                    &pending_.back().request),
          "send");
  }

  void receive(int rank, int tag, Bytes bytes) override {
    const std::scoped_lock lock(mpi_mutex);
    pending_.push_back({rank, true});
    check(
        MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                  rank == kAnyRank ? MPI_ANY_SOURCE : rank, tag, world_, &pending_.back().request),
        "receive");
  }

  bool are_done() override {
    const std::scoped_lock lock(mpi_mutex);
    // Any MPI_Test makes progress on all messages, so stop at the first one that is not done.
    while (!pending_.empty() && test(pending_.back())) pending_.pop_back();
    return pending_.empty();
  }

  std::vector<int> missing() override {
    const std::scoped_lock lock(mpi_mutex);
    std::set<int> ranks;
    for (Pending& one : pending_) {
      if (!test(one)) ranks.insert(one.rank);
    }
    return {ranks.begin(), ranks.end()};
  }

 private:
  struct Pending {
    int rank;
    bool is_receive;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool test(Pending& one) {
    int done = 0;
    check(MPI_Test(&one.request, &done, MPI_STATUS_IGNORE), "reach another rank");
    return done != 0;
  }

  MPI_Comm world_;
  std::vector<Array> owners_;
  std::vector<Pending> pending_;
};

class MpiNetwork final : public Network {
 public:
  MpiNetwork(const LaunchInfo& launch, int host) : hosts_(launch.size) {
    int threads = 0;
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    if (has_ended != 0) {
      fail("[{}] MPI has ended, and cannot start again; for several jobs, start it in the program",
           launch.op);
    }
    MPI_Initialized(&started_by_program_);
    if (started_by_program_ != 0) {
      MPI_Query_thread(&threads);
    } else {
      // MPI_THREAD_SERIALIZED should be enough. But when asked for that, older versions of Open MPI
      // set UCX up for a single thread, and calls from a second one can corrupt data.
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threads), "start");
    }
    if (threads < (started_by_program_ != 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED)) {
      fail(
          "[{}] {} does not allow threads; a program that starts MPI itself must ask for "
          "MPI_THREAD_MULTIPLE",
          launch.op, library_name());
    }
    MPI_Comm members =
        launch.communicator ? MPI_Comm_f2c(launch.communicator->fortran_handle) : MPI_COMM_WORLD;
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(members, &rank);
    MPI_Comm_size(members, &size);
    if (rank != launch.rank || size != launch.size) {
      fail(
          "[{}] {} takes this task for rank {} of {}, unlike the launcher; use the mpirun "
          "of that MPI, or srun with the right --mpi; the variables are {}",
          launch.op, library_name(), rank, size, launch.variables);
    }
    // Our own communicator keeps our messages apart from those of a program that also uses MPI.
    check(MPI_Comm_dup(members, &world_), "start");
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN);
    int* bound = nullptr;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found);
    if (found != 0) last_tag_ = *bound;
    check(MPI_Allgather(&host, 1, MPI_INT, hosts_.data(), 1, MPI_INT, world_), "start");
  }

  const char* name() const override { return "mpi"; }
  const std::vector<int>& hosts() const override { return hosts_; }

  void make_progress() override {
    const std::scoped_lock lock(mpi_mutex);
    int found = 0;
    check(MPI_Iprobe(MPI_ANY_SOURCE, kStatusTag, world_, &found, MPI_STATUS_IGNORE),
          "reach another rank");
  }

  std::unique_ptr<Messages> messages(std::vector<Array> owners) override {
    return std::make_unique<MpiMessages>(world_, std::move(owners));
  }

  int last_tag() const override { return last_tag_; }

  void shut_down() override {
    const std::scoped_lock lock(mpi_mutex);
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    if (has_ended != 0) return;
    MPI_Comm_free(&world_);
    if (started_by_program_ == 0) MPI_Finalize();
  }

 private:
  std::vector<int> hosts_;
  int started_by_program_ = 0;
  MPI_Comm world_ = MPI_COMM_NULL;
  int last_tag_ = 32767;  // Every MPI supports tags up to this value.
};

}  // namespace

bool has_mpi() { return true; }

void require_mpi(const LaunchInfo& launch) {
  // Open MPI and the MPICH family use different protocols to talk to their launchers. Under the
  // wrong launcher, each task starts as a job of one, or crashes.
  const std::string library = library_name();
  const bool is_open_mpi = library.find("Open MPI") != std::string::npos;
  if (launch.kind == (is_open_mpi ? LaunchInfo::Kind::Mpich : LaunchInfo::Kind::OpenMpi)) {
    fail(
        "[{}] Lockstep was built with {}, but another MPI's launcher started it; use that "
        "MPI's own mpirun; the variables are {}",
        launch.op, library, launch.variables);
  }
  if (launch.communicator && launch.communicator->handle_bytes != sizeof(MPI_Comm))
    fail("[{}] the program was compiled with another MPI than Lockstep; use one for both",
         launch.op);
}

std::shared_ptr<Network> start_mpi(const LaunchInfo& launch, int host) {
  return std::make_shared<MpiNetwork>(launch, host);
}

}  // namespace lockstep::detail::net
