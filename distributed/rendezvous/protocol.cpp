#include <map>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/job/fields.hpp>
#include <lockstep/distributed/job/job_store.hpp>
#include <lockstep/distributed/rendezvous/crypto.hpp>
#include <lockstep/distributed/rendezvous/protocol.hpp>

namespace lockstep::detail::rendezvous {
namespace {

constexpr std::string_view kProtocol = "Lockstep rendezvous 1";

}  // namespace

std::string Greeting::encode() const {
  return FieldWriter().add(kProtocol).add(job_name).add(server_id).add(challenge).bytes();
}

Greeting Greeting::decode(const std::string& bytes) {
  FieldReader fields(bytes);
  if (fields.text() != kProtocol) fail("[dist::run] that is not this release's rendezvous");
  return {fields.text(), fields.text(), fields.text()};
}

std::string session_key(const std::string& job_key, const Greeting& greeting,
                        const std::string& clients_challenge) {
  return mac_of(FieldWriter().add(greeting.encode()).add(clients_challenge).bytes(), job_key);
}

std::string Member::encode() const {
  return FieldWriter()
      .add(size)
      .add(rank)
      .add(host)
      .add(host_name)
      .add(address)
      .add(command)
      .bytes();
}

Member Member::decode(const std::string& bytes) {
  FieldReader fields(bytes);
  const int size = fields.number(1, JobStore::kMaxRanks);
  return {
      fields.number(0, size - 1), size, fields.text(), fields.text(), fields.text(), fields.text()};
}

std::string Roster::encode() const {
  FieldWriter fields;
  fields.add(job_id);
  for (const Member& member : members) fields.add(member.encode());
  return fields.bytes();
}

Roster Roster::decode(const std::string& bytes, int size) {
  FieldReader fields(bytes);
  Roster roster{fields.text(), {}};
  for (int rank = 0; rank < size; ++rank) roster.members.push_back(Member::decode(fields.text()));
  return roster;
}

std::vector<int> Roster::hosts() const {
  std::map<std::string, int> lowest;
  std::vector<int> all(members.size());
  for (int rank = 0; rank < std::ssize(members); ++rank)
    all[rank] = lowest.try_emplace(members[rank].host, rank).first->second;
  return all;
}

}  // namespace lockstep::detail::rendezvous
