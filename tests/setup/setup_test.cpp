// Tests ./run and the scripts in setup/, with stand-ins for the installers and the build tools.

#include <map>
#include <thread>

#include <arpa/inet.h>
#include <unistd.h>

#include "support/subprocess.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace fs = std::filesystem;

namespace {

/// Serves files over HTTP on the loopback address.
class Server {
 public:
  explicit Server(std::map<std::string, std::string> files) : files_(std::move(files)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    REQUIRE((bind(socket_, generic, length) == 0 && listen(socket_, 8) == 0 &&
             getsockname(socket_, generic, &length) == 0));
    url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client))
        answer(client);
    });
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  std::string url;

 private:
  void answer(int client) const {
    std::string request;
    for (char letter = 0; !request.ends_with("\r\n\r\n") && read(client, &letter, 1) == 1;)
      request += letter;
    std::string reply = "HTTP/1.0 404 Not Found\r\n\r\n";
    for (const auto& [name, content] : files_) {
      if (request.starts_with("GET /" + name + " ")) reply = "HTTP/1.0 200 OK\r\n\r\n" + content;
    }
    send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
  }

  std::map<std::string, std::string> files_;
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::thread thread_;
};

/// A pretend machine with a copy of the scripts. Its installers and build tools are stand-ins that
/// log how they were called. Its compiler finds every header once the file `has-headers` exists.
struct Machine : TempFolder {
  Machine() {
    fs::copy(source_path("run"), *this / "run");
    fs::copy(source_path("setup"), *this / "setup");
    tool("id", "echo 1000");
    tool("sudo", R"([ ! -e "$HOME/no-sudo" ] && "$@")");
    tool("apt-cache", "true");
    tool("apt-get", R"([ "$1" = update ] || touch "$HOME/has-headers")");
    tool("c++", R"(cat >/dev/null; [ -e "$HOME/has-headers" ])");
    tool("micromamba", R"(mkdir -p "$5")");
    for (const char* name : {"cmake", "ninja", "ccache", "nvcc", "nvidia-smi"}) tool(name, "true");
    script("build/release/bin/lockstep-mlp", R"(printf '<%s>' "$@")");
  }

  void script(const std::string& name, const std::string& body) const {
    fs::permissions(write(name, "#!/bin/sh\n" + body + "\n"), fs::perms::owner_all);
  }
  void tool(const std::string& name, const std::string& body) const {
    script("bin/" + name, "echo " + name + R"( "$@" >>"$HOME/calls"; )" + body);
  }

  Outcome run(Strings arguments, const std::string& url = "file:///nowhere") const {
    write("calls", "");
    arguments.insert(arguments.begin(), *this / "run");
    const char* programs = std::getenv("PATH");
    return test::run(
        arguments,
        {"HOME=" + path(), "PATH=" + *this / "bin:" + (programs != nullptr ? programs : ""), "CXX=",
         "CUDACXX=", "CUDA_HOME=/nowhere", "CMAKE_PREFIX_PATH=", "MAMBA_EXE=", "no_proxy=127.0.0.1",
         "LOCKSTEP_BENCH_PYTHON=" + *this / "python", "LOCKSTEP_DATASETS=" + *this / "datasets",
         "LOCKSTEP_DATASET_URL=" + url});
  }
  Text calls() const { return {read_file(*this / "calls")}; }
};

}  // namespace

TEST_CASE("run says what it installs, installs it once, and passes flags on untouched") {
  const Machine machine;
  machine.write("build/declined-packages", "zlib1g-dev\nlibdnnl-dev\n");
  const Outcome first = machine.run({"--save", "a b; $(c)"});
  CHECK(first.code == 0);
  CHECK(first.out == "<--save><a b; $(c)>");
  CHECK(first.err == has("installing with sudo apt-get: libfmt-dev"));
  CHECK(first.err == has("zlib1g-dev"));  // Only an optional package stays declined.
  CHECK(first.err != has("libdnnl-dev"));
  CHECK(machine.calls() == has("--target lockstep-mlp"));
  CHECK(machine.calls() != has("doctest"));

  CHECK(machine.run({}).err == "");
  CHECK(machine.calls() != has("apt-get"));
}

TEST_CASE("without the right to install, run points to setup --user") {
  const Machine machine;
  machine.write("no-sudo", "");
  const Outcome outcome = machine.run({});
  CHECK(outcome.code == 1);
  CHECK(outcome.err == has("could not install libfmt-dev"));
  CHECK(outcome.err == has("./run setup --user"));
  CHECK(machine.run({"trian"}).err == "run: 'trian' is not a command; see ./run help\n");
}

TEST_CASE("setup --user makes an environment and fetches the data set, checked") {
  const Machine machine;
  const std::string checksum =
      test::run({"sha256sum", machine.write("content", "pixels")}).out.text.substr(0, 64);
  machine.write("setup/fashion-mnist.sha256", checksum + "  first\n" + checksum + "  second\n");
  const std::string good = gzipped("pixels");

  const auto check_falls_back = [&](const std::string& url, const std::string& words) {
    const Outcome outcome = machine.run({"setup", "--user"}, url);
    CHECK(outcome.code == 0);
    CHECK(outcome.err == has(words));
    CHECK(outcome.err == has("a generated set"));
    CHECK(fs::is_empty(machine / "datasets"));
  };
  check_falls_back(Server({{"first.gz", good}}).url, "could not fetch second.gz");
  CHECK(machine.calls() == has("micromamba env create"));
  check_falls_back(Server({{"first.gz", good}, {"second.gz", gzipped("other")}}).url,
                   "wrong checksum");
  check_falls_back(Server({{"first.gz", good.substr(0, 20)}}).url, "is not whole gzip data");

  CHECK(machine.run({"setup", "--user"}, Server({{"first.gz", good}, {"second.gz", good}}).url)
            .code == 0);
  CHECK(read_file(machine / "datasets/fashion-mnist/second.gz") == good);
  CHECK(machine.run({"setup", "--user"}).err == has("already installed"));

  CHECK(machine.run({"build"}).code == 0);
  CHECK(machine.calls() == has("build/conda-release"));
  CHECK(machine.calls() != has("apt-get"));

  machine.write("setup/environment.yml", "dependencies:\n  - another-library\n");
  CHECK(machine.run({"build"}).err == has("out of date; run ./run setup --user again"));
  CHECK(machine.run({"setup", "--user"}).code == 0);
  CHECK(machine.run({"build"}).code == 0);
}

TEST_CASE("run builds for the GPUs that are there, or that are named") {
  const Machine machine;
  machine.write("has-headers", "");
  machine.run({});
  CHECK(machine.calls() != has("CUDA"));
  CHECK(machine.run({"build", "--cuda-arch", "80,90"}).code == 0);
  CHECK(machine.calls() == has("-DCMAKE_CUDA_ARCHITECTURES=80;90"));
  const Outcome misspelt = machine.run({"build", "--cuda-arch=sm_80"});
  CHECK(misspelt.code == 1);
  CHECK(misspelt.err == has("not a list of architectures"));

  machine.tool("nvidia-smi", R"(printf '9.0\n8.6\n9.0\n')");
  machine.run({});
  CHECK(machine.calls() == has("-DLOCKSTEP_USE_CUDA=ON"));
  CHECK(machine.calls() == has("-DCMAKE_CUDA_ARCHITECTURES=86;90"));
  machine.write("build/release/CMakeCache.txt",
                "LOCKSTEP_USE_CUDA:BOOL=ON\nCMAKE_CUDA_ARCHITECTURES:STRING=80;86;90\n");
  machine.run({});
  CHECK(machine.calls() != has("CUDA"));

  machine.tool("nvidia-smi", "echo Driver/library version mismatch; false");
  CHECK(machine.run({}).err == has("WARNING: no GPU can be used, since nvidia-smi says: Driver/"));
}

TEST_CASE("bench on GPUs installs nothing, judges its targets, and says what it skipped") {
  if (test::run({"sh", "-c", "command -v python3"}).code != 0) {
    test::skip("./run bench, which needs python3");
    return;
  }
  const Machine machine;
  machine.write("has-headers", "");
  fs::copy(source_path("bench"), machine / "bench", fs::copy_options::recursive);
  const auto takes = [&](const std::string& products) {
    machine.script("build/release/bin/step-bench", "case $2 in count) echo cuda 4;; products) " +
                                                       products +
                                                       ";; graph) echo 0.01;; *) echo 0.1;; esac");
  };
  machine.script("python", "false");
  const Strings flags{"bench", "--device", "cuda", "--rounds", "2", "one-rank", "all-reduce"};

  takes("echo 0.0095");
  const Outcome alone = machine.run(flags);
  CHECK(alone.code == 0);
  CHECK(machine.calls() != has("apt-get"));
  CHECK(alone.out ==
        has("| default at batch 128, graph | 10.0 ms (10.0 to 10.0) | not measured |"));
  CHECK(alone.out == has("| 95.0% | at least 90.0% | met |"));
  // On 4 ranks, the bus bandwidth is 2 x 3/4 of the bytes per second.
  CHECK(alone.out == has("| 64 MiB | 100 ms (100 to 100) | 1.01 GB/s |"));
  CHECK(alone.out == has("Targets: 1 met, 0 missed, 2 skipped.\nSKIPPED: PyTorch"));

  machine.script("python", R"(case $2 in
    *metadata*) echo 2.0;; *is_available*) echo True;; *) while read -r _; do echo 0.04; done;; esac)");
  const Outcome compared = machine.run(flags);
  CHECK(compared.code == 1);
  CHECK(compared.out == has("over PyTorch eager | 4.00x | at least 5.00x | MISSED |"));
  CHECK(compared.out == has("over PyTorch's graph | 4.00x | at least 1.00x | met |"));
  CHECK(machine.run({"bench", "--device=cuda", "one-rank", "--allow-misses"}).code == 0);

  takes("echo out of memory >&2; false");
  const Outcome failed = machine.run({"bench", "--device=cuda", "one-rank", "--allow-misses"});
  CHECK(failed.code == 2);
  CHECK(failed.err == has("failed:\nout of memory"));
  CHECK(machine.run({"bench", "--device=cuda", "growth"}).err == has("'growth' is not a section"));
}
