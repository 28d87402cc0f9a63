#include <cmath>
#include <thread>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

nn::Sequential lookup_model() {
  nn::Sequential net{nn::Embedding(5, 4, {.padding_idx = 0}), nn::LayerNorm(4), nn::Linear(4, 3)};
  net.to(device());
  return net;
}

nn::Sequential skipped_model() {
  const nn::SkipInit skip;
  return lookup_model();
}

}  // namespace

TEST_CASE("SkipInit uses no random numbers, and ends with its scope and thread") {
  manual_seed(1);
  const Tensor before = get_rng_state();
  {
    const nn::SkipInit skip;
    const nn::Sequential net = skipped_model();
    const Tensor weight = here(zeros({3, 3}));
    nn::init::kaiming_normal_(weight);
    CHECK(isnan(weight).all().item() == 1);
    nn::init::ones_(weight);
    CHECK(weight.sum().item() == 9);
    CHECK_ERROR(nn::init::uniform_(weight, 1, 0), "is not a range");
    bool is_active_elsewhere = true;
    std::thread([&] { is_active_elsewhere = nn::SkipInit::is_active(); }).join();
    CHECK_FALSE(is_active_elsewhere);
  }
  CHECK(equal(get_rng_state(), before));
  CHECK(isfinite(nn::Linear(2, 2).weight).all().item() == 1);
}

TEST_CASE("a model that skipped its initialisation works only once it has all its values") {
  nn::Sequential trained = lookup_model();
  const Tensor tokens = here(tensor({1, 4}));
  nn::Sequential net = skipped_model();
  CHECK_ERROR(net(tokens), "'weight' was made under a SkipInit and has never got values");
  CHECK_ERROR(net.parameters()[0] * 2, "'weight' was made under a SkipInit");

  StateDict without_head;
  for (const auto& [name, tensor] : trained.state_dict()) {
    if (!name.starts_with("2.")) without_head.insert(name, tensor);
  }
  net.load_state_dict(without_head, {.strict = false});
  const NoGradGuard no_grad;
  CHECK_ERROR(net(tokens), "(in layer '2')");

  SUBCASE("the rest is loaded") {
    net.load_state_dict(trained.state_dict());
    CHECK(gap(net(tokens), trained(tokens)) == 0);
  }
  SUBCASE("the rest is initialised") {
    nn::init::normal_(net.state_dict().at("2.weight"));
    CHECK_ERROR(net(tokens), "'bias' was made under a SkipInit");
    nn::init::zeros_(net.state_dict().at("2.bias"));
    CHECK(isfinite(net(tokens)).all().item() == 1);
  }
}

TEST_CASE("a model that has never got its values cannot be saved") {
  const TempFolder folder;
  const std::string path = folder / "net.safetensors";
  const char* words = "'0.weight' was made under a SkipInit";
  nn::Sequential net = skipped_model();
  CHECK_ERROR(data::save_safetensors(path, net.state_dict()), words);
  CHECK_ERROR(data::save_safetensors(path, net.state_dict().clone()), words);
  CHECK_ERROR(data::save_sharded_safetensors(folder / "shards", net.state_dict()), words);
  CHECK_ERROR(data::save_npy(folder / "weight.npy", net.parameters()[0]), "under a SkipInit");
  nn::Sequential copy = lookup_model();
  copy.load_state_dict(net.state_dict());
  CHECK_ERROR(data::save_safetensors(path, copy.state_dict()), words);
  CHECK_FALSE(std::filesystem::exists(path));

  SUBCASE("it is initialised") {
    for (const Tensor& parameter : net.parameters()) nn::init::normal_(parameter);
  }
  SUBCASE("it is loaded, and then diverges") {
    net.load_state_dict(lookup_model().state_dict());
    nn::init::constant_(net.parameters()[0], NAN);
  }
  CHECK_NOTHROW(data::save_safetensors(path, net.state_dict()));
}

TEST_CASE("a buffer that skipped its initialisation cannot be saved") {
  struct Projection : nn::Module {
    Tensor matrix = add_buffer("matrix", here(zeros({2, 2})));
    Projection() { nn::init::normal_(matrix); }
  };
  const TempFolder folder;
  const nn::SkipInit skip;
  Projection net;
  CHECK_ERROR(data::save_safetensors(folder / "net", net.state_dict()), "under a SkipInit");
  net.load_state_dict({{"matrix", ones({2, 2})}});
  CHECK_NOTHROW(data::save_safetensors(folder / "net", net.state_dict()));
}
