#include <lockstep/core/message.hpp>
#include <lockstep/distributed/job/fields.hpp>
#include <lockstep/distributed/rendezvous/connection.hpp>
#include <lockstep/distributed/rendezvous/crypto.hpp>

namespace lockstep::detail::rendezvous {
namespace {

/// A peer that has not yet proved its key can make us hold only this much memory.
constexpr std::size_t kMaxBytesFromStranger = 16 << 10;
constexpr std::size_t kMaxBytesFromMember = 32 << 20;

}  // namespace

void Connection::start_signing(std::string session_key, Side own) {
  session_key_ = std::move(session_key);
  side_ = own;
}

std::string Connection::mac_for(std::string_view text, Side sender, std::int64_t number) const {
  return mac_of(FieldWriter().add(static_cast<int>(sender)).add(number).add(text).bytes(),
                session_key_);
}

void Connection::send(const std::string& text) {
  const std::string mac = session_key_.empty() ? "" : mac_for(text, side_, sent_++);
  outgoing_ += FieldWriter().add(text + mac).bytes();
  flush();
}

void Connection::send_unsigned_refusal() {
  outgoing_ += FieldWriter().add("").bytes();
  flush();
}

bool Connection::flush() {
  stream_->write(outgoing_);
  return outgoing_.empty() || !is_open();
}

std::optional<std::string> Connection::receive() {
  constexpr std::size_t kHeader = FieldReader::kLengthBytes;
  flush();
  stream_->read(incoming_, kHeader);
  if (incoming_.size() < kHeader) return std::nullopt;
  const std::size_t length = FieldReader::length_at(incoming_);
  if (length > (received_ == 0 ? kMaxBytesFromStranger : kMaxBytesFromMember))
    fail("[dist::run] {} has sent a message of {} bytes", peer(), length);
  stream_->read(incoming_, kHeader + length);
  if (incoming_.size() < kHeader + length) return std::nullopt;

  std::string text = incoming_.substr(kHeader);
  incoming_.clear();
  if (session_key_.empty()) return text;
  const std::string mac = text.substr(length - std::min(length, kMacBytes));
  text.resize(length - mac.size());
  const Side sender = side_ == Side::Server ? Side::Client : Side::Server;
  if (!macs_are_equal(mac, mac_for(text, sender, received_++)))
    fail("[dist::run] a message from {} does not prove the job's key", peer());
  return text;
}

}  // namespace lockstep::detail::rendezvous
