#pragma once

// ucx_network.cpp defines these functions, or no_ucx.cpp in a build without UCX.

#include <string>

#include <lockstep/distributed/backends/net/network.hpp>

namespace lockstep::detail::net {

/// A network over UCX. UCX cannot find the other ranks by itself, so each rank gives its `address`
/// to the rendezvous, and passes all ranks' addresses to `set_peers`.
class UcxNetwork : public Network {
 public:
  struct Peers {
    int own_rank;
    std::vector<std::string> addresses;
    std::vector<int> hosts;
    std::uint64_t job_id;  ///< It keeps a late message of an earlier job from matching a receive.
  };

  virtual std::string address() const = 0;
  /// Call it once, before the first message. A rank connects only to those that it talks to.
  virtual void set_peers(Peers peers) = 0;
};

/// Loads UCX, and makes it listen on the network interface of that name, unless the user's
/// UCX_NET_DEVICES says otherwise. `op` names the caller in errors.
std::shared_ptr<UcxNetwork> start_ucx(const char* op, const std::string& interface);

}  // namespace lockstep::detail::net
