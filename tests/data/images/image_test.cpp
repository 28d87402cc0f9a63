#include "data/images/sample_images.hpp"

using namespace lockstep;
using namespace test;

using namespace std::string_literals;

TEST_CASE("every kind of PNG and JPEG file gives Pillow's pixels") {
  const StateDict pillow = reference("images");
  for (const NamedTensor& entry : section(pillow, "rgb/")) {
    const std::string file = sample_image(entry.first);
    CAPTURE(file);
    const Tensor image = data::read_image(file);
    CHECK(image.dtype() == DType::UInt8);
    CHECK(gap(image, entry.second) == 0);
    CHECK(gap(data::read_image(file, {.mode = data::ImageMode::Gray}),
              pillow.at("gray/" + entry.first)) == 0);
  }
}

TEST_CASE("the options of read_image") {
  const StateDict pillow = reference("images");
  const Tensor stored = pillow.at("without_alpha");
  CHECK(gap(data::read_image(sample_image("rgba.png"), {.background = std::nullopt}), stored) == 0);
  CHECK(data::read_image(sample_image("colour-key.png"), {.background = 7})[2][1][1].item() == 7);
  CHECK(gap(data::read_image(sample_image("exif6.png"), {.apply_exif_orientation = false}),
            stored) == 0);
  CHECK(gap(data::read_image(sample_image("progressive.jpg"), {.min_size = 8}),
            pillow.at("halved")) == 0);
  CHECK(data::read_image(sample_image("progressive.jpg"), {.min_size = 9}).size(1) == 16);
}

TEST_CASE("an image that is cut short anywhere is refused by name") {
  const TempFolder folder;
  for (const char* name : {"rgb.png", "rgb.jpg", "progressive.jpg"}) {
    const std::string bytes = read_file(sample_image(name));
    for (std::size_t kept = 4; kept < bytes.size() - 2; kept += 7) {
      const std::string file = folder.write(name, bytes.substr(0, kept));
      const Text error = error_of([&] { data::read_image(file); });
      CHECK(error == has(file));
      CHECK(error == has("truncated"));
    }
  }
}

TEST_CASE("damaged images and other formats are refused") {
  const TempFolder folder;
  std::string png = read_file(sample_image("rgb.png"));
  png[png.size() - 30] ^= 1;
  CHECK_ERROR(data::read_image(folder.write("a.png", png)), "is a damaged PNG file");
  std::string jpeg = read_file(sample_image("rgb.jpg"));
  jpeg.erase(jpeg.size() - 32, 30);
  CHECK_ERROR(data::read_image(folder.write("a.jpg", jpeg)), "premature end of data");
  CHECK_ERROR(data::read_image(folder.write("a.jpg", "RIFF1234WEBPVP8")), "in the WebP format");
  CHECK_ERROR(data::read_image(folder.write("a.jpg", "<html>")), "is not a PNG or JPEG file");
  CHECK_ERROR(data::read_image(folder.write("a.jpg", "")), "is empty");
}

TEST_CASE("quirks of cameras that lose no pixels are accepted") {
  const TempFolder folder;
  std::string jpeg = read_file(sample_image("rgb.jpg"));
  jpeg.insert(jpeg.find("\xff\xdb"), "stray");
  jpeg.insert(2, "\xff\xe1\0\x10"s + "Exif\0\0II*\0\xff\xff\xff\xff"s);
  CHECK(gap(data::read_image(folder.write("a", jpeg + "a video")),
            data::read_image(sample_image("rgb.jpg"))) == 0);
}

TEST_CASE("an absurd size is refused") {
  const TempFolder folder;
  std::string jpeg = read_file(sample_image("rgb.jpg"));
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xea\x60\xea\x60");
  CHECK_ERROR(data::read_image(folder.write("a.jpg", jpeg)),
              "60000 rows of 60000 pixels; the limit, max_pixels, is 250000000");
  // This is the header of a grey image of 1 by 2^21 pixels, with its checksum.
  const std::string header = "IHDR\0\x20\0\0\0\0\0\1\x08\0\0\0\0\xcd\x8d\x2b\x93"s;
  const std::string png = read_file(sample_image("rgb.png")).replace(12, header.size(), header);
  CHECK_ERROR(data::read_image(folder.write("a.png", png)), "has rows of 2097152 pixels");
  CHECK_ERROR(data::read_image(sample_image("rgb.png"), {.max_pixels = 34}), "5 rows of 7 pixels");
}
