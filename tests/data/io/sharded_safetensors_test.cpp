#include <set>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

constexpr const char* kIndexFile = "model.safetensors.index.json";
using FileNames = std::set<std::string>;

FileNames files_in(const TempFolder& folder) {
  FileNames names;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
    names.insert(entry.path().filename());
  return names;
}

StateDict three_tensors() { return {{"c", randn({2})}, {"b", randn({2})}, {"a", randn({9})}}; }

}  // namespace

TEST_CASE("a sharded model is read from its index or its folder") {
  const TempFolder folder;
  const StateDict saved = three_tensors();
  data::save_sharded_safetensors(folder.path(), saved,
                                 {.max_shard_size = 16, .metadata = {{"k", "v"}}});
  CHECK(files_in(folder) == FileNames{kIndexFile, "model-00001-of-00002.safetensors",
                                      "model-00002-of-00002.safetensors"});
  CHECK(Text{read_file(folder / kIndexFile)} == has(R"("total_size": 52)"));
  CHECK(data::load_safetensors(folder / "model-00001-of-00002.safetensors").size() == 2);
  CHECK(gap(data::load_safetensors(folder.path()), saved) == 0);
  CHECK(gap(data::load_safetensors(folder / kIndexFile), saved) == 0);
  CHECK(data::load_safetensors_shapes(folder.path()).at("a") == Shape{9});
  CHECK(data::load_safetensors_metadata(folder.path()) ==
        data::Metadata{{"format", "pt"}, {"k", "v"}});
}

TEST_CASE("a model's folder must hold one model") {
  const TempFolder folder;
  CHECK_ERROR(data::load_safetensors(folder.path()), "holds neither");
  data::save_safetensors(folder / "model.safetensors", three_tensors());
  CHECK(data::load_safetensors(folder.path()).size() == 3);
  CHECK_ERROR(data::save_sharded_safetensors(folder.path(), {}), "in place of the shards");
  folder.write(kIndexFile, "");
  CHECK_ERROR(data::load_safetensors(folder.path()), "holds both");
}

TEST_CASE("an index that does not fit its shards is refused") {
  const TempFolder folder;
  data::save_safetensors(folder / "1", {{"a", ones({1})}, {"b", ones({1})}});
  data::save_safetensors(folder / "2", {{"b", ones({1})}});
  const auto load = [&](const std::string& map) {
    return data::load_safetensors(folder.write(kIndexFile, R"({"weight_map":{)" + map + "}}"));
  };
  CHECK(load(R"("a":"1","b":"1")").size() == 2);
  CHECK_ERROR(load(R"("a":"1","b":"2")"), "'1' holds 'b', which is not listed");
  CHECK_ERROR(load(R"("a":"2","b":"2")"), "'2' lacks 'a'");
  CHECK_ERROR(load(R"("a":"3")"), "'3', which is missing");
  CHECK_ERROR(load(R"("b":"x/../../2")"), "not inside its folder");
  CHECK_ERROR(load(R"("b":")" + folder / "2" + '"'), "not inside its folder");
  CHECK_ERROR(load(R"("a":1)"), "is damaged");
  CHECK_ERROR(load(R"("a":)"), "is damaged");
}

TEST_CASE("saving again replaces all the shards or none") {
  const TempFolder folder;
  folder.write("model-notes.safetensors", "");
  const StateDict first = three_tensors(), second = three_tensors();
  data::save_sharded_safetensors(folder.path(), first, {.max_shard_size = 16});
  const FileNames before = files_in(folder);
  CHECK_ERROR(data::save_sharded_safetensors(folder.path(), {{"c", ones({4})}, {"\xff", ones({4})}},
                                             {.max_shard_size = 16}),
              "not UTF-8");
  CHECK(files_in(folder) == before);
  CHECK(gap(data::load_safetensors(folder.path()), first) == 0);

  data::save_sharded_safetensors(folder.path(), second, {.max_shard_size = 16});
  CHECK(gap(data::load_safetensors(folder.path()), second) == 0);
  CHECK(files_in(folder).size() == before.size());
  data::save_sharded_safetensors(folder.path(), first);
  CHECK(files_in(folder) ==
        FileNames{kIndexFile, "model-00001-of-00001.safetensors", "model-notes.safetensors"});
  CHECK_ERROR(data::save_sharded_safetensors(folder.path(), first, {.max_shard_size = 0}),
              "1 or more");
}
