#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/net/ucx_network.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/rendezvous/client.hpp>
#include <lockstep/distributed/rendezvous/job_key.hpp>
#include <lockstep/distributed/rendezvous/rendezvous.hpp>
#include <lockstep/distributed/rendezvous/tcp_status_link.hpp>

namespace lockstep::detail::rendezvous {
namespace {

/// Rank 0 accepts this many connections before it reads from them, so that a flood of connections
/// cannot keep it from reading.
constexpr int kAcceptsPerPoll = 64;

std::unique_ptr<os::TcpListener> listen_at(const LaunchInfo& launch, const MeetingPoint& point,
                                           const std::string& own_address) {
  for (const int port : point.has_agent_store ? std::vector{0} : point.ports) {
    if (auto listener = os::TcpListener::open(launch.op, own_address, port)) return listener;
  }
  fail("[{}] port {} of {} is taken; give each job its own MASTER_PORT", launch.op, point.ports[0],
       own_address);
}

/// Rank 0's part. It waits for all the other ranks, and sends them the roster.
std::pair<Roster, Connections> serve(const os::TcpListener& listener, const MeetingPoint& point,
                                     Server server, const std::string& own_address,
                                     StartupWait& wait) {
  const int port = listener.port();
  while (point.has_agent_store &&
         !AgentStore{point.find_address().value_or(own_address), point.ports[0]}.set(
             point.store_key(), message("{} {}", port, server.id()))) {
    wait.pause(message("the store of torchrun 2.2 or later at port {} of {}", point.ports[0],
                       quote(point.host)));
  }
  while (true) {
    for (int i = 0; i < kAcceptsPerPoll; ++i) {
      std::unique_ptr<os::TcpStream> stream = listener.accept();
      if (!stream) break;
      server.add(std::move(stream));
    }
    server.poll();
    if (server.missing_ranks().empty()) break;
    wait.pause(message("{} to connect to port {} of {}{}{}", list_ranks(server.missing_ranks()),
                       port, own_address,
                       os::is_loopback(own_address) ? ", which no other machine can reach" : "",
                       server.last_refusal().empty() ? "" : "; " + server.last_refusal()));
  }
  listener.stop_listening();
  std::pair<Roster, Connections> met = server.finish();
  for (auto& [rank, connection] : met.second) {
    while (!connection.flush()) wait.pause(message("rank {} to read the list of ranks", rank));
  }
  return met;
}

/// Returns `launch` with what the roster says about this rank's host.
LaunchInfo place_on_host(LaunchInfo launch, const Roster& roster) {
  const std::vector<int> hosts = roster.hosts();
  const int host = hosts[launch.rank];
  // The launcher's local rank stands if it has counted the same ranks on this host.
  const auto local_size = static_cast<int>(std::ranges::count(hosts, host));
  if (launch.local_size != local_size)
    launch.local_rank =
        static_cast<int>(std::count(hosts.begin(), hosts.begin() + launch.rank, host));
  launch.local_size = local_size;
  launch.identity = message(" {} host {}", roster.job_id, host);
  return launch;
}

}  // namespace

Meeting meet(const LaunchInfo& launch, std::chrono::milliseconds timeout) {
  const MeetingPoint point(launch);
  const std::string key = find_job_key(launch.op);
  StartupWait wait(launch, timeout);
  const MeetingPoint::Interface interface = point.wait_for_interface(wait);
  const std::shared_ptr<net::UcxNetwork> network = net::start_ucx(launch.op, interface.name);
  const Member own{launch.rank,
                   launch.size,
                   os::host_identity() + launch.node,
                   message("{} ({})", quote(os::host_name()), interface.address),
                   network->address(),
                   point.command};
  const std::shared_ptr<os::TcpListener> listener =
      launch.rank == 0 ? listen_at(launch, point, interface.address) : nullptr;
  auto [roster, connections] =
      listener ? serve(*listener, point, Server(key, point.job_name, own), interface.address, wait)
               : join(launch, point, key, own, wait);

  Meeting meeting{place_on_host(launch, roster), nullptr, nullptr, listener};
  if (meeting.launch.local_size == launch.size) return meeting;
  const std::vector<int> hosts = roster.hosts();
  std::vector<std::string> addresses;
  addresses.reserve(roster.members.size());
  for (const Member& member : roster.members) addresses.push_back(member.address);
  network->set_peers(
      {launch.rank, addresses, hosts, std::stoull(roster.job_id.substr(0, 16), nullptr, 16)});
  meeting.network = network;
  if (hosts[launch.rank] != launch.rank) return meeting;
  std::erase_if(connections, [&](const auto& entry) { return hosts[entry.first] != entry.first; });
  meeting.status_link = make_tcp_status_link(std::move(connections), roster);
  return meeting;
}

}  // namespace lockstep::detail::rendezvous
