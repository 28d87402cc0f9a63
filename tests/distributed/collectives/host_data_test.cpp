// `load_once_per_host`, with ranks that are threads.

#include <atomic>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

dist::HostData varied_data() {
  const Tensor matrix = arange(6).reshape({2, 3});
  return {{{"bytes", tensor(std::vector<std::uint8_t>{1, 2, 3})},
           {"transposed", matrix.transpose(0, 1)},
           {"matrix", matrix},
           {"matrix again", matrix},
           {"scalar", full({}, 0.5).to(DType::Float64)},
           {"empty", zeros({0, 4})}},
          {{"note", std::string("a\0\xff\n", 4)}, {"", ""}}};
}

}  // namespace

TEST_CASE("one rank loads, and all get its tensors and its text") {
  for (const int ranks : {1, 3}) {
    std::atomic<int> loads = 0;
    dist::spawn(ranks, [&](dist::ProcessGroup& world) {
      const dist::HostData shared = dist::load_once_per_host(world, "data", [&] {
        ++loads;
        return varied_data();
      });
      const dist::HostData expected = varied_data();
      CHECK(shared.tensors.size() == expected.tensors.size());
      for (const NamedTensor& entry : expected.tensors)
        CHECK(checksum(shared.tensors.at(entry.first)) == checksum(entry.second));
      CHECK((shared.metadata == expected.metadata));
    });
    CHECK(loads == 1);
  }
}

TEST_CASE("the ranks allocate nothing for the tensors, and a write stays on its rank") {
  constexpr std::int64_t kElements = 100'000;
  const std::int64_t before = memory_stats(Device::cpu()).allocated_bytes;
  dist::spawn(3, [&](dist::ProcessGroup& world) {
    const auto load = [&] { return dist::HostData{{{"x", ones({kElements})}}}; };
    const Tensor x = dist::load_once_per_host(world, "", load).tensors.at("x");
    CHECK(memory_stats(Device::cpu()).allocated_bytes - before < kElements);
    if (world.rank() == 1) x.zero_();
    world.barrier();
    CHECK(x.sum().item() == (world.rank() == 1 ? 0 : kElements));
  });
}

TEST_CASE("ranks share only with those that have the same key") {
  std::atomic<int> loads = 0;
  dist::spawn(3, [&](dist::ProcessGroup& world) {
    for (int call = 0; call < 2; ++call) {
      const int file = call + world.rank() % 2;
      const dist::HostData shared = dist::load_once_per_host(world, std::to_string(file), [&] {
        ++loads;
        return dist::HostData{{{"file", tensor({file})}}};
      });
      CHECK(shared.tensors.at("file").item() == file);
    }
  });
  CHECK(loads == 4);
}

TEST_CASE("all ranks get the loader's error, and may go on") {
  dist::spawn(3, [](dist::ProcessGroup& world) {
    const auto load = []() -> dist::HostData { throw std::runtime_error("line 7 is bad"); };
    CHECK_ERROR(dist::load_once_per_host(world, "data", load), "line 7 is bad");
    CHECK(dist::load_once_per_host(world, "data", varied_data).tensors.contains("matrix"));
  });
}
