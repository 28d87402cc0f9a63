// The rendezvous on the loopback interface: its key, and what strangers can do to it.

#include <csignal>
#include <deque>

#include <lockstep/distributed/job/fields.hpp>
#include <lockstep/distributed/rendezvous/connection.hpp>
#include <lockstep/distributed/rendezvous/meeting_point.hpp>

#include "distributed/launch/launchers.hpp"

using namespace lockstep;
using namespace test;
using detail::os::TcpListener;
using detail::os::TcpStream;
namespace fs = std::filesystem;

namespace {

/// A job whose tasks each count as a host, and which meets at a port that was free.
struct LoopbackJob {
  Strings variables(int rank, int size = 2) const {
    const std::string number = std::to_string(rank);
    return {"RANK=" + number,
            "GROUP_RANK=" + number,
            "WORLD_SIZE=" + std::to_string(size),
            "LOCAL_RANK=0",
            "LOCAL_WORLD_SIZE=1",
            "MASTER_ADDR=127.0.0.1",
            "HOME=" + home.path(),
            "MASTER_PORT=" + std::to_string(port)};
  }
  Strings task(int rank, const Strings& more = {}, int size = 2) const {
    return Strings{"env"} + variables(rank, size) + more + scenario("add") + Strings{"1"};
  }
  /// Returns a connection to rank 0, once that has sent its greeting.
  std::unique_ptr<TcpStream> connect() const {
    std::unique_ptr<TcpStream> stream;
    REQUIRE(eventually([&] {
      if (!stream || stream->state() != TcpStream::State::Open)
        stream = TcpStream::connect("127.0.0.1", port);
      std::string greeting;
      stream->read(greeting, 1000);
      return !greeting.empty();
    }));
    return stream;
  }

  int port = TcpListener::open("test", "127.0.0.1", 0)->port();
  TempFolder home = {};
};

void check_done(Subprocess& task) {
  const Outcome outcome = task.wait();
  CHECK_MESSAGE(outcome.code == 0, outcome.err);
  CHECK(outcome.out == "local rank 0\n");
}

/// A warning may come before the error, depending on how fast the machine is.
void check_timed_out(const Outcome& outcome, const std::string& words) {
  CHECK(outcome.code == 1);
  CHECK(outcome.err == has("the timeout of"));
  CHECK(outcome.err == has(words));
}

bool has_ucx() { return is_available(Launcher::LikeSrunOnNodes); }

}  // namespace

TEST_CASE("tasks that share a home folder make one key, which only the user can read") {
  if (!has_ucx()) return;
  const LoopbackJob job;
  std::deque<Subprocess> tasks;
  for (int rank = 0; rank < 4; ++rank) tasks.emplace_back(job.task(rank, {}, 4));
  for (Subprocess& task : tasks) check_done(task);
  const std::string key = job.home / ".lockstep/job-key";
  CHECK(read_file(key).size() == 65);
  CHECK(fs::status(key).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(job.home / ".lockstep"), {}) == 1);

  fs::permissions(key, fs::perms::group_read, fs::perm_options::add);
  check_refused(run(job.task(0)), "job-key' is open to other users");
}

TEST_CASE("without a key, a job refuses to start and says how to give one") {
  if (!has_ucx()) return;
  const LoopbackJob job;
  for (const auto& [home, problem] :
       {std::pair{"HOME=", "HOME is not set"}, {"HOME=/proc/none", "job-key' cannot be made"}}) {
    const Outcome outcome = run(job.task(1, {home}));
    check_refused(outcome, problem);
    CHECK(outcome.err == has("set LOCKSTEP_JOB_SECRET to the same long random text on every host"));
  }
}

TEST_CASE("a second job on the same port is refused, and the first goes on") {
  if (!has_ucx()) return;
  const LoopbackJob job;
  Subprocess first(job.task(0, {kSecret}, 3));
  job.connect();
  check_refused(run(job.task(0, {kSecret}, 3)), "is taken; give each job its own MASTER_PORT");
  check_refused(run(job.task(1, {"LOCKSTEP_JOB_SECRET=other"}, 3)), "has another key than rank 1");
  check_refused(run(job.task(1, {}, 3)), "or use a home folder that the hosts share");
  check_refused(run(job.task(1, {kSecret}, 3) + Strings{"--lr=2"}), "has another command line");
  check_refused(run(job.task(1, {kSecret}, 2)), "the job there has 3 ranks, not 2");
  check_timed_out(run(job.task(1, {kSecret, "TORCHELASTIC_RUN_ID=other", "LOCKSTEP_TIMEOUT=4"}, 3)),
                  "where another job answers");

  // A secret that was read from a file may end in a line break.
  Subprocess second(job.task(1, {kSecret + "\n"}, 3));
  Subprocess twin(job.task(1, {kSecret}, 3));
  const auto is_over = [](const Subprocess& task) { return has_ended(std::to_string(task.pid())); };
  REQUIRE(eventually([&] { return is_over(second) || is_over(twin); }));
  const bool twin_is_refused = is_over(twin);
  check_refused((twin_is_refused ? twin : second).wait(), "the job there has a rank 1 already");
  Subprocess third(job.task(2, {kSecret}, 3));
  for (Subprocess* task : {&first, twin_is_refused ? &second : &twin, &third}) check_done(*task);
}

TEST_CASE(
    "the tasks of a job with a name may have different command lines, and it keeps its port") {
  if (!has_ucx()) return;
  const LoopbackJob job;
  const auto task = [&](int rank) {
    return Strings{"env", "LOCKSTEP_JOB_NAME=mine"} + job.variables(rank) + scenario("forever") +
           Strings{std::to_string(rank)};
  };
  const Subprocess first(task(0));
  const Subprocess second(task(1));
  REQUIRE(eventually([&] { return second.output_so_far() == has("\n"); }));
  check_refused(run(job.task(0)), "is taken");
}

TEST_CASE("garbage and idle connections neither join, stall nor crash a job") {
  if (!has_ucx()) return;
  const LoopbackJob job;
  Subprocess first(job.task(0));
  const std::string member = detail::FieldWriter().add(2).add(1).add("h").add("n").add("a").bytes();
  const std::string unsigned_join = detail::FieldWriter().add("challenge").add(member).bytes();
  for (std::string garbage : {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(100, '\0'),
                              std::string(4, '\xff'), unsigned_join}) {
    const std::unique_ptr<TcpStream> stream = job.connect();
    stream->write(garbage);
    std::string answer;
    CHECK(eventually([&] {
      stream->read(answer, 1000);
      return stream->state() != TcpStream::State::Open;
    }));
    CHECK(answer.size() <= 4);  // It holds no MAC, with which a stranger could try out keys.
  }
  job.connect();
  std::vector<std::unique_ptr<TcpStream>> idle(400);
  for (auto& stream : idle) stream = TcpStream::connect("127.0.0.1", job.port);
  Subprocess second(job.task(1));
  check_done(second);
  check_done(first);
}

TEST_CASE("a task that never comes is named, and so is a program that holds the port") {
  if (!has_ucx()) return;
  const LoopbackJob job;
  const Strings brief{"LOCKSTEP_TIMEOUT=0.3"};
  const std::string port = "port " + std::to_string(job.port);
  check_timed_out(run(job.task(0, brief, 3)), "waiting for ranks 1-2 to connect to " + port);
  check_timed_out(run(job.task(1, brief)), "waiting for rank 0 at " + port + " of '127.0.0.1'");

  const auto listener = TcpListener::open("test", "127.0.0.1", job.port);
  Subprocess task(job.task(1, {"LOCKSTEP_TIMEOUT=4"}));
  std::deque<detail::rendezvous::Connection> answered;
  REQUIRE(eventually([&] {
    if (auto stream = listener->accept()) answered.emplace_back(std::move(stream)).send("hello");
    return has_ended(std::to_string(task.pid()));
  }));
  CHECK(task.wait().err == has("where another program or release answers"));
}

TEST_CASE("a signed message cannot be changed, repeated or sent back") {
  if (!has_ucx()) return;
  using detail::rendezvous::Connection;
  const auto listener = TcpListener::open("test", "127.0.0.1", 0);
  // Returns a connection that signs as `side`, and the raw stream of its peer.
  const auto pair = [&](Connection::Side side) {
    std::pair ends{Connection(TcpStream::connect("127.0.0.1", listener->port())),
                   std::unique_ptr<TcpStream>()};
    REQUIRE(eventually([&] { return (ends.second = listener->accept()) != nullptr; }));
    ends.first.start_signing("key", side);
    return ends;
  };
  auto sender = pair(Connection::Side::Client);
  sender.first.send("pay 1");
  std::string wire;
  REQUIRE(eventually([&] {
    sender.first.flush();
    sender.second->read(wire, 1000);
    return wire.size() == 4 + 5 + 32;
  }));
  const auto read_as = [&](Connection::Side side, std::string bytes, int messages) {
    auto receiver = pair(side);
    receiver.second->write(bytes);
    return error_of([&] {
      eventually([&] { return receiver.first.receive() == "pay 1" && --messages == 0; });
    });
  };
  const Text::Part refused = has("does not prove the job's key");
  CHECK(read_as(Connection::Side::Server, wire, 1) == "(nothing was thrown)");
  CHECK(read_as(Connection::Side::Server, wire + wire, 2) == refused);
  CHECK(read_as(Connection::Side::Client, wire, 1) == refused);
  CHECK(read_as(Connection::Side::Server, std::string(wire).replace(8, 1, "9"), 1) == refused);
}

TEST_CASE("rank 0 is on the first node of Slurm's list") {
  using detail::rendezvous::first_of_node_list;
  CHECK(first_of_node_list("gpu") == "gpu");
  CHECK(first_of_node_list("a1,b2") == "a1");
  CHECK(first_of_node_list("node[01-04,07],big2") == "node01");
  CHECK(first_of_node_list("n[7,9-12]") == "n7");
  CHECK(first_of_node_list("rack[1-2]-blade[08-16].ib") == "rack1-blade08.ib");
  CHECK(first_of_node_list("cut[3") == "cut3");
}
