// Jobs on hosts that are network namespaces, under the real torchrun and started by hand.

#include <csignal>
#include <deque>
#include <set>

#include <nlohmann/json.hpp>

#include "distributed/launch/cluster.hpp"
#include "gpu/programs.hpp"

using namespace lockstep;
using namespace test;

namespace {

using Tasks = std::deque<Subprocess>;

Strings brief_training(const SmallImages& folder) {
  // The layers are wide enough for their gradients to go round the ring.
  return Strings{program_path("lockstep-mlp")} + brief_flags(folder) +
         Strings{"--hidden=150,110", "--threads=1"};
}

/// Waits for the tasks, and checks that they have saved the weights of one rank.
void check_like_one_rank(Tasks& tasks, const SmallImages& folder) {
  for (Subprocess& task : tasks) {
    const Outcome outcome = task.wait();
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    CHECK(outcome.err != has("UCX"));
  }
  const StateDict weights = data::load_safetensors(folder / "w");
  REQUIRE(run(brief_training(folder) + Strings{"--ranks=1"}).code == 0);
  CHECK(gap(weights, data::load_safetensors(folder / "w")) <= 1e-6);
}

/// Starts a task for each of `hosts`, which gives each rank's host.
Tasks start_by_hand(const Cluster& cluster, const std::vector<int>& hosts, const Strings& command,
                    int port = 29500) {
  Tasks tasks;
  const int size = static_cast<int>(hosts.size());
  for (int rank = 0; rank < size; ++rank)
    tasks.emplace_back(cluster.task(hosts[rank], rank, size, port) + command);
  return tasks;
}

Tasks start_forever(const Cluster& cluster, const std::vector<int>& hosts, int port = 29500) {
  Tasks tasks = start_by_hand(cluster, hosts, scenario("forever"), port);
  for (const Subprocess& task : tasks)
    REQUIRE(eventually([&] { return task.output_so_far() == has("\n"); }));
  return tasks;
}

}  // namespace

TEST_CASE("torchrun's static rendezvous joins two hosts, and the job matches one rank") {
  if (!has_cluster() || !is_available(Launcher::Torchrun)) return;
  const Cluster cluster(2);
  const SmallImages folder;
  Tasks agents;
  for (const int host : {1, 2}) {
    const Strings flags{"--nnodes=2", "--node-rank=" + std::to_string(host - 1),
                        "--master-addr=10.0.0.1"};
    agents.emplace_back(cluster.torchrun(host, host, flags) + brief_training(folder));
  }
  check_like_one_rank(agents, folder);
}

TEST_CASE("torchrun's c10d rendezvous joins three hosts, and restarts them after a kill") {
  if (!has_cluster() || !is_available(Launcher::Torchrun)) return;
  const Cluster cluster(3);
  const TempFolder folder;
  Tasks agents;
  for (const int host : {1, 2, 3}) {
    const Strings flags{
        "--nnodes=3",          "--max-restarts=2",
        "--rdzv-backend=c10d", "--rdzv-endpoint=10.0.0.1:29400",
        "--rdzv-id=test",      host == 1 ? "--rdzv-conf=is_host=1" : "--rdzv-conf=is_host=0"};
    agents.emplace_back(cluster.torchrun(host, host == 2 ? 2 : 1, flags) + scenario("faults") +
                        Strings{folder.path(), "0", "kill@7"});
  }
  std::string printed;
  for (Subprocess& agent : agents) {
    const Outcome outcome = agent.wait();
    CHECK_MESSAGE(outcome.code == 0, outcome.err);
    printed += outcome.out.text + outcome.err.text;
  }
  CHECK(Text{printed} == has("because rank 3 was killed"));
  CHECK(Text{printed} == has("each sample was used 1 to 1 times"));
}

TEST_CASE("tasks without local variables find out who shares a host, and write one trace") {
  if (!has_cluster()) return;
  const Cluster cluster(3);
  const std::vector hosts{1, 2, 3, 2, 1, 2};
  Strings printed;
  for (Subprocess& task : start_by_hand(cluster, hosts, scenario("add") + Strings{"1"}))
    printed.push_back(task.wait().out.text.substr(std::string("local rank ").size(), 1));
  CHECK(printed == Strings{"0", "0", "0", "1", "1", "2"});

  const SmallImages folder;
  Tasks tasks = start_by_hand(
      cluster, hosts, Strings{"LOCKSTEP_TRACE=" + folder / "t.json"} + brief_training(folder));
  check_like_one_rank(tasks, folder);
  std::set<int> traced;
  for (const auto& event : nlohmann::json::parse(read_file(folder / "t.json"))) {
    if (event.at("name") == "backward") traced.insert(event.at("pid").get<int>());
  }
  CHECK(traced == std::set{0, 1, 2, 3, 4, 5});
  CHECK(!std::filesystem::exists(folder / "t-rank1.json"));
}

TEST_CASE("a host's own name may stand for a loopback address, as it does on Debian") {
  if (!has_cluster()) return;
  const Cluster cluster(2);
  const TempFolder folder;
  Tasks tasks;
  for (const int host : {1, 2}) {
    const std::string names =
        folder.write(std::to_string(host), host == 1 ? "127.0.1.1 host1\n" : "10.0.0.1 host1\n");
    tasks.emplace_back(cluster.task(host, host - 1, 2) +
                       Strings{"MASTER_ADDR=host1", "unshare", "--mount", "sh", "-c",
                               "mount --bind \"$0\" /etc/hosts && exec \"$@\"", names} +
                       scenario("add") + Strings{"1"});
  }
  for (Subprocess& task : tasks) CHECK(task.wait().out == "local rank 0\n");
}

TEST_CASE("in Kubernetes, rank 0 may be told localhost, and a link may come up late") {
  if (!has_cluster()) return;
  const Cluster cluster(2);
  cluster.set_port(2, "down");
  const Strings add = scenario("add") + Strings{"1"};
  Subprocess first(cluster.task(1, 0, 2) +
                   Strings{"MASTER_ADDR=localhost", "KUBERNETES_SERVICE_HOST=x"} + add);
  Subprocess second(cluster.task(2, 1, 2) + add);
  REQUIRE(eventually([&] { return cluster.listening(1).size() > 1; }));
  cluster.set_port(2, "up");
  CHECK(second.wait().out == "local rank 0\n");
  CHECK(first.wait().code == 0);
}

TEST_CASE("a rank may finish long before its last message has crossed a slow link") {
  if (!has_cluster()) return;
  const Cluster cluster(2);
  // The large buffer takes the whole message at once.
  REQUIRE(run(cluster.on(1) +
              Strings{"sh", "-c", "echo 4000000 4000000 4000000 >/proc/sys/net/ipv4/tcp_wmem"})
              .code == 0);
  if (run(cluster.on(1) + Strings{"tc", "qdisc", "add", "dev", "cable", "root", "tbf", "rate",
                                  "1mbit", "burst", "32k", "latency", "400ms"})
          .code != 0)
    return skip("this kernel cannot limit a link's rate");
  for (Subprocess& task : start_by_hand(cluster, {1, 2}, scenario("last-word"))) {
    const Outcome outcome = task.wait();
    CHECK_MESSAGE(outcome.code == 0, outcome.err);
  }
}

TEST_CASE("a job on one host opens no port, and one on several listens only on its interface") {
  if (!has_cluster()) return;
  const Cluster cluster(2);
  {
    const Subprocess job(cluster.on(1) + Strings{"MASTER_ADDR=10.0.0.1"} +
                         launch(Launcher::LikeTorchrun, 2) + scenario("forever"));
    REQUIRE(eventually([&] { return job.output_so_far().lines().size() == 2; }));
    CHECK(cluster.listening(1).empty());
  }
  const Subprocess first(cluster.task(1, 0, 2) + scenario("forever"));
  const auto is_meeting = [&] {
    return std::ranges::count(cluster.listening(1), "10.0.0.1:29500") > 0;
  };
  REQUIRE(eventually(is_meeting));
  for (const std::string& address : cluster.listening(1)) CHECK(address.starts_with("10.0.0.1:"));
  const Subprocess second(cluster.task(2, 1, 2) + scenario("forever"));
  REQUIRE(eventually([&] { return second.output_so_far() == has("\n"); }));
  CHECK(!is_meeting());
}

TEST_CASE("every host that is left names a killed rank") {
  if (!has_cluster()) return;
  const Cluster cluster(3);
  const std::vector hosts{1, 2, 2, 3};
  for (const int victim : {0, 1, 2, 3}) {
    Tasks tasks = start_forever(cluster, hosts);
    kill(tasks[victim].pid(), SIGKILL);
    std::map<int, Strings> logs;
    for (int rank = 0; rank < 4; ++rank) {
      const Outcome outcome = tasks[rank].wait();
      if (rank == victim) continue;
      CHECK(outcome.code == 1);
      logs[hosts[rank]] = logs[hosts[rank]] + reports_in(outcome);
    }
    for (const auto& [host, log] : logs) {
      REQUIRE(log.size() == 1);
      CHECK(Text{log[0]} == has("stopped because rank " + std::to_string(victim) + " was killed"));
    }
  }
}

TEST_CASE("a silent host is named, and a rank that is only stopped for as long is not") {
  if (!has_cluster()) return;
  const Cluster cluster(4);
  Tasks paused = start_forever(cluster, {1, 2}, 29501);
  kill(paused[1].pid(), SIGSTOP);
  Tasks cut = start_forever(cluster, {1, 2, 3, 3});
  std::optional<Subprocess> on_mpi;
  const Cluster second(2);
  if (is_available(Launcher::MpirunOnTwoHosts)) {
    const Strings start = launch(Launcher::MpirunOnTwoHosts, 2);
    on_mpi.emplace(second.on_switch() + Strings(start.begin() + 2, start.end()) +
                   scenario("forever"));
    REQUIRE(eventually([&] { return on_mpi->output_so_far().lines().size() == 2; }));
    second.set_port(2, "nomaster");
  }
  cluster.set_port(3, "nomaster");

  const std::string silence = "went silent: the host 'host3' (10.0.0.3) has not answered for 20 s";
  for (const int rank : {0, 1}) CHECK(cut[rank].wait().err == has("because ranks 2-3 " + silence));
  CHECK(Text{cut[2].wait().err.text + cut[3].wait().err.text} == has("the host 'host1'"));
  if (on_mpi) {
    CHECK(eventually([&] { return on_mpi->errors_so_far() == has("because rank 1 went silent"); }));
  }

  CHECK(!has_ended(std::to_string(paused[0].pid())));
  kill(paused[1].pid(), SIGCONT);
  kill(paused[1].pid(), SIGTERM);
  CHECK(paused[0].wait().err == has("because rank 1 got signal 15"));
}
