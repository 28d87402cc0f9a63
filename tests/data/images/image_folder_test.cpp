#include "data/images/sample_images.hpp"

using namespace lockstep;
using namespace test;

namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Labels = std::vector<std::int64_t>;

/// A folder in which every one of `names` is the same PNG file.
struct Pictures : TempFolder {
  explicit Pictures(const Names& names) {
    for (const std::string& name : names) write(name, read_file(sample_image("rgb.png")));
  }
  Names relative(Names paths) const {
    for (std::string& file : paths) file.erase(0, path().size() + 1);
    return paths;
  }
};

}  // namespace

TEST_CASE("ImageFolder lists classes and files in torchvision's order") {
  const Names order{"Zebra/1.png", "cat/10.PNG",    "cat/2.jpg",     "cat/bare",   "cat/z.JPEG",
                    "cat/a/1.png", "cat/a-b/1.png", "cat/a/b/1.png", "cat 2/1.png"};
  const Pictures root(order);
  const data::ImageFolder images(root.path() + "/");
  CHECK(images.classes() == Names{"Zebra", "cat", "cat 2"});
  CHECK(root.relative(images.files()) == order);
  CHECK(images.targets() == Labels{0, 1, 1, 1, 1, 1, 1, 1, 2});
  const auto [image, label] = images.get(2);
  CHECK(gap(image, data::read_image(sample_image("rgb.png"))) == 0);
  CHECK(label.dtype() == DType::Int64);
  CHECK(gap(label, full({}, 1)) == 0);
  CHECK_ERROR(images.get(9), "out of range");
}

TEST_CASE("ImageFolder ignores stray files, and follows links but not loops") {
  const Pictures root({"a/1.png", "a/._1.png", "a/.ipynb_checkpoints/1.png", ".hidden/1.png",
                       "__MACOSX/a/1.png", "a/Thumbs.db", "a/notes.txt", ".DS_Store", "cover.png"});
  const Pictures elsewhere({"1.png"});
  root.write("a/README", "text");
  fs::create_symlink(elsewhere.path(), root / "b");
  fs::create_symlink("1.png", root / "a/2.png");
  fs::create_symlink("gone", root / "a/old.txt");
  fs::create_symlink(".", root / "a/self");
  fs::create_symlink("..", root / "a/up");
  fs::create_symlink(".", root / "again");
  const data::ImageFolder images(root.path());
  CHECK(images.classes() == Names{"a", "b"});
  CHECK(root.relative(images.files()) == Names{"a/1.png", "a/2.png", "b/1.png"});
  CHECK(root.relative(images.skipped()) == Names{"cover.png"});
  fs::create_symlink("unmounted", root / "c");
  CHECK_ERROR(data::ImageFolder(root.path()), "/c' is broken");
}

TEST_CASE("ImageFolder drops no image and no class unless it is told to") {
  const Pictures root({"a/1.png", "a/2.HEIC", "c/1.png"});
  CHECK_ERROR(data::ImageFolder(root.path()), "a/2.HEIC");
  CHECK(root.relative(data::ImageFolder(root.path(), {.skip_unsupported = true}).skipped()) ==
        Names{"a/2.HEIC"});
  fs::remove(root / "a/2.HEIC");
  fs::create_directory(root / "b");
  CHECK_ERROR(data::ImageFolder(root.path()), "no images of 'b'");
  CHECK(data::ImageFolder(root.path(), {.allow_empty = true}).targets() == Labels{0, 2});
  CHECK_ERROR(data::ImageFolder(root / "a"), "a folder for each class");
  CHECK_ERROR(data::ImageFolder(root / "absent"), "No such file");
}

TEST_CASE("a validation folder keeps the labels of the training folder") {
  const Pictures root({"train/a/1.png", "train/b/1.png", "train/c/1.png", "val/c/1.png"});
  const data::ImageFolder train(root / "train");
  CHECK(data::ImageFolder(root / "val", {.classes = train.classes()}).targets() == Labels{2});
  CHECK_ERROR(data::ImageFolder(root / "val", {.classes = {"a", "b"}}), "'c', which is not one");
  CHECK_ERROR(data::ImageFolder(root / "val", {.classes = {"c", "c"}}), "twice");
  CHECK_ERROR(data::ImageFolder(root.path()), "holds the splits of a dataset");
}

TEST_CASE("a loader makes batches of transformed images") {
  const Pictures root({"a/1.png"});
  root.write("b/1.jpg", read_file(sample_image("progressive.jpg")));
  const auto small = [](const Tensor& image) { return data::resize(image, {4, 3}); };
  const data::DataLoader loader(data::ImageFolder(root.path(), {.transform = small}),
                                data::SequentialSampler(2), {.batch_size = 2, .num_workers = 1});
  const auto [x, y] = *loader.epoch(0).begin();
  CHECK(gap(x[1], small(data::read_image(root / "b/1.jpg"))) == 0);
  CHECK(values(y) == Numbers{0, 1});
}
