// Messages over UCX's tag-matching interface. UCX is loaded only by a job that needs it, because
// loading it installs signal handlers and hooks into malloc.

#include <chrono>
#include <mutex>
#include <optional>
#include <set>

#include <ucp/api/ucp.h>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/library.hpp>
#include <lockstep/distributed/backends/net/ucx_network.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail::net {
namespace {

/// A broken connection usually means that a rank has died. The job's monitor then names that rank
/// and the cause, so a message waits this long for it before it reports an error of its own.
constexpr std::chrono::seconds kWaitForCause{3};

#define LOCKSTEP_UCX(name) decltype(::name)* const name = library.find<decltype(::name)>(#name)
struct Ucx {
  const os::Library library{{LOCKSTEP_UCX_PATH, "libucp.so.0"}};
  LOCKSTEP_UCX(ucs_status_string);
  LOCKSTEP_UCX(ucp_init_version);
  LOCKSTEP_UCX(ucp_cleanup);
  LOCKSTEP_UCX(ucp_worker_create);
  LOCKSTEP_UCX(ucp_worker_destroy);
  LOCKSTEP_UCX(ucp_worker_get_address);
  LOCKSTEP_UCX(ucp_worker_release_address);
  LOCKSTEP_UCX(ucp_worker_progress);
  LOCKSTEP_UCX(ucp_ep_create);
  LOCKSTEP_UCX(ucp_tag_send_nbx);
  LOCKSTEP_UCX(ucp_tag_recv_nbx);
  LOCKSTEP_UCX(ucp_request_check_status);
  LOCKSTEP_UCX(ucp_request_cancel);
  LOCKSTEP_UCX(ucp_request_free);
};
#undef LOCKSTEP_UCX

const Ucx& ucx() {
  static const Ucx loaded;
  return loaded;
}

void check_ucx(ucs_status_t status, const std::string& what) {
  if (status != UCS_OK)
    throw dist::CollectiveError(
        message("[UCX] cannot {}: {}", what, ucx().ucs_status_string(status)));
}

/// Gives UCX our defaults while it starts. They are removed again, so that they do not reach an MPI
/// that the program starts later. The user's own values win.
class UcxDefaults : NonCopyable {
 public:
  explicit UcxDefaults(const std::string& interface) {
    if (!os::get_env("UCX_NET_DEVICES")) {
      set("UCX_TLS", "tcp");
      // Send the messages of collectives without asking the receiver first. Over TCP, its answer
      // would wait behind the data that it is sending itself, which halves the speed.
      set("UCX_RNDV_THRESH", "9m");
    }
    set("UCX_NET_DEVICES", interface);
    // Leave the program's signals, its malloc and its stdout alone.
    set("UCX_ERROR_SIGNALS", "");
    set("UCX_DEBUG_SIGNO", "0");
    set("UCX_MEM_EVENTS", "n");
    set("UCX_LOG_FILE", "stderr");
    set("UCX_LOG_LEVEL", "error");
    // A blocking connect to a silent host would take minutes.
    set("UCX_TCP_CONN_NB", "y");
    // Longer segments need fewer system calls.
    set("UCX_TCP_TX_SEG_SIZE", "128k");
    set("UCX_TCP_RX_SEG_SIZE", "128k");
  }
  ~UcxDefaults() {
    for (const char* name : names_) os::unset_env(name);
  }

 private:
  void set(const char* name, const std::string& value) {
    if (os::get_env(name)) return;
    os::set_env(name, value);
    names_.push_back(name);
  }

  std::vector<const char*> names_;
};

/// One rank's UCX worker. Its mutex guards every call into UCX, none of which blocks.
class Worker final : public UcxNetwork, NonCopyable {
 public:
  explicit Worker(const std::string& interface) {
    const UcxDefaults defaults(interface);
    const std::string what = "start on " + quote(os::get_env("UCX_NET_DEVICES").value_or(""));
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_TAG;
    check_ucx(ucx().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &features, nullptr, &context_),
              what);
    ucp_worker_params_t threads{};
    threads.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threads.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    check_ucx(ucx().ucp_worker_create(context_, &threads, &worker_), what);
  }
  ~Worker() override { shut_down(); }

  std::string address() const override {
    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    check_ucx(ucx().ucp_worker_get_address(worker_, &address, &length), "get its address");
    std::string bytes(reinterpret_cast<const char*>(address), length);
    ucx().ucp_worker_release_address(worker_, address);
    return bytes;
  }
  void set_peers(Peers peers) override {
    peers_ = std::move(peers);
    endpoints_.resize(peers_.addresses.size());
  }

  const char* name() const override { return "ucx"; }
  const std::vector<int>& hosts() const override { return peers_.hosts; }
  std::unique_ptr<Messages> messages(std::vector<Array> owners) override;
  int last_tag() const override { return INT32_MAX; }

  void make_progress() override {
    const std::scoped_lock lock(mutex_);
    if (worker_ != nullptr) progress();
  }

  void shut_down() override {
    const std::scoped_lock lock(mutex_);
    if (worker_ == nullptr || has_abandoned_) return;
    ucx().ucp_worker_destroy(worker_);
    ucx().ucp_cleanup(context_);
    worker_ = nullptr;
  }

 private:
  friend class UcxMessages;

  struct Endpoint {
    ucp_ep_h handle = nullptr;
    ucs_status_t status = UCS_OK;
  };

  /// Handles what has arrived. The limit keeps a long transfer from holding the mutex.
  void progress() {
    for (int round = 0; round < 16 && ucx().ucp_worker_progress(worker_) != 0; ++round) continue;
  }

  Endpoint& endpoint(int rank) {
    Endpoint& endpoint = endpoints_.at(rank);
    if (endpoint.handle != nullptr || endpoint.status != UCS_OK) return endpoint;
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
    peer.address = reinterpret_cast<const ucp_address_t*>(peers_.addresses[rank].data());
    peer.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    peer.err_handler.arg = &endpoint;
    peer.err_handler.cb = [](void* broken, ucp_ep_h /*handle*/, ucs_status_t status) {
      static_cast<Endpoint*>(broken)->status = status;
    };
    endpoint.status = ucx().ucp_ep_create(worker_, &peer, &endpoint.handle);
    return endpoint;
  }

  /// UCX matches a message by its tag alone, so the sender's rank is the tag's low half.
  ucp_tag_t tag_of(int sender, int tag) const {
    return (static_cast<ucp_tag_t>(tag) << 32 | static_cast<std::uint32_t>(sender)) ^ peers_.job_id;
  }

  std::mutex mutex_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  Peers peers_{};
  std::vector<Endpoint> endpoints_;
  bool has_abandoned_ = false;  ///< UCX cannot shut down while it still has such a message.
};

class UcxMessages final : public Messages, NonCopyable {
 public:
  UcxMessages(Worker& worker, std::vector<Array> owners)
      : worker_(worker), owners_(std::move(owners)) {}

  ~UcxMessages() override {
    if (pending_.empty()) return;
    const std::scoped_lock lock(worker_.mutex_);
    keep_until_exit(owners_);
    worker_.has_abandoned_ = true;
    for (const Pending& one : pending_) {
      if (!UCS_PTR_IS_PTR(one.request)) continue;
      ucx().ucp_request_cancel(worker_.worker_, one.request);
      ucx().ucp_request_free(one.request);
    }
  }

  void send(int rank, int tag, Bytes bytes) override {
    const std::scoped_lock lock(worker_.mutex_);
    const Worker::Endpoint& peer = worker_.endpoint(rank);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): UCX returns errors as pointers.
    if (peer.status != UCS_OK) return add(rank, UCS_STATUS_PTR(peer.status));
    add(rank, ucx().ucp_tag_send_nbx(peer.handle, bytes.data(), bytes.size(),
                                     worker_.tag_of(worker_.peers_.own_rank, tag), &kPlainBytes));
  }

  void receive(int rank, int tag, Bytes bytes) override {
    const std::scoped_lock lock(worker_.mutex_);
    // A receive needs no endpoint, but only an endpoint tells us that a connection has broken.
    if (rank != kAnyRank) worker_.endpoint(rank);
    const ucp_tag_t compared = rank == kAnyRank ? ~ucp_tag_t{0} << 32 : ~ucp_tag_t{0};
    add(rank, ucx().ucp_tag_recv_nbx(worker_.worker_, bytes.data(), bytes.size(),
                                     worker_.tag_of(rank, tag), compared, &kPlainBytes));
  }

  bool are_done() override {
    if (pending_.empty()) return true;
    const std::scoped_lock lock(worker_.mutex_);
    ucx().ucp_worker_progress(worker_.worker_);
    drop_finished();
    // More may have arrived than one call handles, and the caller may now sleep.
    while (!pending_.empty() && ucx().ucp_worker_progress(worker_.worker_) != 0) drop_finished();
    return pending_.empty();
  }

  std::vector<int> missing() override {
    std::set<int> ranks;
    for (const Pending& one : pending_) ranks.insert(one.rank);
    return {ranks.begin(), ranks.end()};
  }

 private:
  static constexpr ucp_request_param_t kPlainBytes{};

  struct Pending {
    int rank;
    ucs_status_ptr_t request;  ///< A request, or an error.
  };

  void add(int rank, ucs_status_ptr_t request) {
    if (request != nullptr) pending_.push_back({rank, request});
  }

  void drop_finished() {
    for (auto one = pending_.begin(); one != pending_.end();) {
      ucs_status_t status = UCS_PTR_IS_ERR(one->request)
                                ? UCS_PTR_STATUS(one->request)
                                : ucx().ucp_request_check_status(one->request);
      if (status == UCS_OK) {
        ucx().ucp_request_free(one->request);
        one = pending_.erase(one);
        continue;
      }
      if (status == UCS_INPROGRESS)
        status = one->rank == kAnyRank ? UCS_OK : worker_.endpoints_[one->rank].status;
      if (status != UCS_OK) note_broken(one->rank, status);
      ++one;
    }
  }

  void note_broken(int rank, ucs_status_t status) {
    const auto now = std::chrono::steady_clock::now();
    if (!broken_at_) broken_at_ = now;
    if (now - *broken_at_ > kWaitForCause) check_ucx(status, message("reach rank {}", rank));
  }

  Worker& worker_;
  std::vector<Array> owners_;
  std::vector<Pending> pending_;
  std::optional<std::chrono::steady_clock::time_point> broken_at_;
};

std::unique_ptr<Messages> Worker::messages(std::vector<Array> owners) {
  return std::make_unique<UcxMessages>(*this, std::move(owners));
}

}  // namespace

std::shared_ptr<UcxNetwork> start_ucx(const char* /*op*/, const std::string& interface) {
  return std::make_shared<Worker>(interface);
}

}  // namespace lockstep::detail::net
