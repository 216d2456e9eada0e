#include <png.h>
#include <turbojpeg.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/backward.h"
#include "tests/support/testing.h"
#include "train/images/exif.h"
#include "train/images/objectives.h"

namespace sherd::test {
namespace {

using namespace std::string_literals;
using Bytes = std::vector<uint8_t>;

Bytes repeat(const Bytes& pixel, int count) {
  Bytes pixels;
  for (int i = 0; i < count; ++i) pixels.insert(pixels.end(), pixel.begin(), pixel.end());
  return pixels;
}

/// 16 wide, 8 high, and of one colour.
std::string jpeg(TJPF format, const Bytes& pixel) {
  tjhandle encoder = tj3Init(TJINIT_COMPRESS);
  tj3Set(encoder, TJPARAM_QUALITY, 100);
  tj3Set(encoder, TJPARAM_SUBSAMP, format == TJPF_GRAY ? TJSAMP_GRAY : TJSAMP_444);
  unsigned char* data = nullptr;
  size_t size = 0;
  REQUIRE(tj3Compress8(encoder, repeat(pixel, 128).data(), 16, 0, 8, format, &data, &size) == 0);
  std::string file(data, data + size);
  tj3Free(data);
  tj3Destroy(encoder);
  return file;
}

/// Between two segments of the header, which draws a warning.
std::string with_stray_bytes(std::string jpeg_file) {
  return jpeg_file.insert(jpeg_file.find("\xFF\xDB"), "abc");
}

std::string png(png_uint_32 format, const Bytes& pixel) {
  png_image image{.version = PNG_IMAGE_VERSION, .width = 16, .height = 8, .format = format};
  std::string file(1000, '\0');
  png_alloc_size_t size = file.size();
  REQUIRE(png_image_write_to_memory(&image, file.data(), &size, 0, repeat(pixel, 128).data(), 0, nullptr) !=
          0);
  return file.substr(0, size);
}

std::string idx(const Bytes& shape, const Bytes& values) {
  std::string file = "\0\0\x08"s + static_cast<char>(shape.size());
  for (const uint8_t size : shape) file += "\0\0\0"s + static_cast<char>(size);
  return file + bytes_of(values);
}

void write_gzipped(const Path& path, const std::string& contents) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, contents.data(), contents.size());
  gzclose(file);
}

double colour_error(const Image& image, const std::vector<double>& rgb) {
  const Picture view = make_view(image, {.side = 1}, 3, 0);
  return relative_error(
             Array{{3}, {view.values.begin(), view.values.end()}}.map([](double x) { return x * 255; }),
             {{3}, rgb}, 255) *
         255;
}

TEST_CASE("colour, grey, CMYK, transparent and misnamed images load") {
  const TempFolder folder;
  for (const auto& [name, contents, rgb] :
       std::vector<std::tuple<std::string, std::string, std::vector<double>>>{
           {"colour.jpg", jpeg(TJPF_RGB, {200, 100, 50}), {200, 100, 50}},
           {"grey.jpg", jpeg(TJPF_GRAY, {90}), {90, 90, 90}},
           {"cmyk.jpg", jpeg(TJPF_CMYK, {255, 128, 0, 200}), {200, 100, 0}},
           {"really a png.jpg", png(PNG_FORMAT_RGB, {1, 2, 250}), {1, 2, 250}},
           {"really a jpeg.png", jpeg(TJPF_RGB, {0, 255, 0}), {0, 255, 0}},
           {"grey.png", png(PNG_FORMAT_GRAY, {30}), {30, 30, 30}},
           {"clear.png", png(PNG_FORMAT_RGBA, {9, 9, 9, 0}), {9, 9, 9}},
           {"16 bits, linear.png", png(PNG_FORMAT_LINEAR_Y, {60, 60}), {60, 60, 60}},
           {"harmless warning.jpg", with_stray_bytes(jpeg(TJPF_GRAY, {90})), {90, 90, 90}},
       }) {
    INFO(name);
    const Image image = decode_image(folder.write(name, contents));
    CHECK(image.width == 16);
    CHECK(colour_error(image, rgb) <= 2);
  }
}

TEST_CASE("a corrupt image is named") {
  const TempFolder folder;
  const std::string good_jpeg = jpeg(TJPF_RGB, {1, 2, 3}), good_png = png(PNG_FORMAT_RGB, {1, 2, 3});
  for (const std::string& contents :
       {""s, "<html>"s, good_jpeg.substr(0, 30), good_jpeg.substr(0, good_jpeg.size() - 8),
        with_stray_bytes(good_jpeg).substr(0, good_jpeg.size() - 8), good_png.substr(0, 20),
        good_png.substr(0, good_png.size() - 25)}) {
    check_contains(error_of([&] { decode_image(folder.write("bad.jpg", contents)); }),
                   {"input: ", "bad.jpg is not a readable image"});
  }
}

TEST_CASE("a photograph is turned upright") {
  const TempFolder folder;
  const std::string exif =
      "\xFF\xE1\0\x22"s + "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  CHECK(decode_image(folder.write("a.jpg", jpeg(TJPF_GRAY, {7}).insert(2, exif))).width == 8);
  const std::vector<Bytes> expected{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                    {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                    {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    CHECK(upright({2, 3, 1, expected[0]}, orientation).pixels == expected[orientation - 1]);
  }
}

TEST_CASE("subfolders are classes, and other files are passed over") {
  const TempFolder folder;
  const std::string image = png(PNG_FORMAT_GRAY, {1});
  for (const char* name : {"all/dog/1.PNG", "all/cat/2.png", "all/cat/more/no extension", "all/cat/._2.png"})
    folder.write(name, image);
  folder.write("all/README.txt", "not an image");
  ImageSet set = ImageSet::open({folder / "all/"}, ImageSet::Split::train);
  CHECK(set.classes == std::vector<std::string>{"cat", "dog"});
  CHECK(set.labels == std::vector{0, 0, 1});

  set.relabel({"dog", "bird", "cat"});
  CHECK(set.labels == std::vector{2, 2, 0});
  check_contains(error_of([&] { set.relabel({"dog", "bird", "fish"}); }), {"input: ", "\"cat\""});
  check_contains(
      error_of([&] { ImageSet::open({folder / "all/dog"}, ImageSet::Split::train).require_labels(); }),
      {"no classes"});
  check_contains(error_of([&] { ImageSet::open({folder / "all/README.txt"}, ImageSet::Split::train); }),
                 {"holds no"});
}

TEST_CASE("a folder's splits are told apart, and only numbered classes go by their order") {
  const TempFolder folder;
  for (const char* name : {"train/10/a.png", "train/2/a.png", "val/Cats/a.png", "val/dogs/a.png"})
    folder.write(name, png(PNG_FORMAT_GRAY, {1}));
  ImageSet numbered = ImageSet::open({folder.path()}, ImageSet::Split::train),
           named = ImageSet::open({folder.path()}, ImageSet::Split::test);
  CHECK(numbered.classes == std::vector<std::string>{"2", "10"});
  numbered.relabel({"cat", "dog"});
  CHECK(numbered.labels == std::vector{1, 0});
  check_contains(error_of([&] { named.relabel({"dog", "cat"}); }), {"input: ", "Cats"});

  folder.write("only/train-images-idx3-ubyte", idx({1, 1, 1}, {9}));
  check_contains(error_of([&] { ImageSet::open({folder / "only"}, ImageSet::Split::test); }),
                 {"input: ", "held-out"});
}

TEST_CASE("IDX files load with their labels, gzipped or not") {
  const TempFolder folder;
  write_gzipped(folder / "train-images-idx3-ubyte.gz", idx({2, 1, 2}, {1, 2, 3, 4}));
  folder.write("train-labels-idx1-ubyte", idx({2}, {2, 0}));
  const Path test = folder.write("t10k-images-idx3-ubyte", idx({1, 1, 1}, {9}));
  const ImageSet set = ImageSet::open({folder.path()}, ImageSet::Split::train);
  CHECK(set.load(1).pixels == Bytes{3, 4});
  CHECK(set.labels == std::vector{2, 0});
  CHECK(set.classes.size() == 3);
  CHECK(ImageSet::open({folder.path()}, ImageSet::Split::test).load(0).pixels == Bytes{9});

  const auto refusal = [&] { return error_of([&] { ImageSet::open({test}, ImageSet::Split::test); }); };
  write_gzipped(folder / "t10k-labels-idx1-ubyte.gz", idx({2}, {1, 1}));
  check_contains(refusal(), {"input: ", "2 labels for 1 images"});
  for (const auto& [contents, cause] : std::vector<std::pair<std::string, std::string>>{
           {idx({2, 2, 2}, {1}), "cut short"},
           {idx({1, 1, 1}, {1, 2}), "longer than"},
           {idx({1}, {1}), "not an IDX file"},
           {"\0\0\x08\x03"s + std::string(12, '\xFF'), "limit"}}) {
    folder.write(test, contents);
    check_contains(refusal(), {"input: ", "t10k-images", cause});
  }
}

TEST_CASE("resampling keeps, mirrors, interpolates and averages") {
  const auto across = [](const Bytes& row, int64_t side, bool mirror) {
    const int64_t width = std::ssize(row);
    const Picture view = resample({1, width, 1, row}, {0, 0, 1, static_cast<double>(width)}, side, mirror);
    return Array::generate({side}, [&](const Shape& at) { return view.values[at[0]] * 255.0; });
  };
  CHECK(relative_error(across({10, 20, 70}, 3, false), {{3}, {10, 20, 70}}) < 1e-6);
  CHECK(relative_error(across({10, 20, 70}, 3, true), {{3}, {70, 20, 10}}) < 1e-6);
  CHECK(relative_error(across({0, 100}, 4, false), {{4}, {0, 25, 75, 100}}) < 1e-6);
  CHECK(relative_error(across({0, 70, 0, 70}, 2, false), {{2}, {30, 40}}) < 1e-6);

  // Away from the edges, a cubic follows a parabola exactly.
  const Picture smooth =
      resample({1, 6, 1, {0, 4, 16, 36, 64, 100}}, {0, 0, 1, 6}, 12, false, Interpolation::bicubic);
  CHECK(std::abs(smooth.values[5] * 255 - 4 * 2.25 * 2.25) < 1e-4);

  Picture dot{9, 1, std::vector<float>(81)};
  dot.values[40] = 1;
  const Picture blurred = gaussian_blur(dot, 0.6);
  CHECK(std::abs(blurred.values[41] / blurred.values[40] - std::exp(-1 / 0.72)) < 1e-6);
}

TEST_CASE("augmented views stay in range, follow their key, and are grey a fifth of the time") {
  const Image image = ImageSet::random(1, 20, 1).load(0);
  const ViewRecipe recipe{.side = 40, .is_random = true, .distortion = 0.5};
  int grey = 0;
  for (uint64_t key = 0; key < 400; ++key) {
    const std::vector<float> view = make_view(image, recipe, 3, key).values;
    REQUIRE(std::ranges::all_of(view, [](float x) { return x >= 0 && x <= 1.0001F; }));
    grey += view[0] == view[1] && view[300] == view[302] ? 1 : 0;
  }
  CHECK(std::abs(grey - 80) < 35);
  CHECK(make_view(image, recipe, 1, 5).values == make_view(image, recipe, 1, 5).values);
  CHECK(make_view(image, recipe, 1, 5).values != make_view(image, recipe, 1, 6).values);
}

TEST_CASE("the contrastive loss has the whole global batch as negatives") {
  constexpr int64_t kImages = 5, kViews = 3, kRows = kImages * kViews;
  const Array projections = Array::random({kViews, kImages, 4}, 1);
  const auto similarity = [&](int64_t a, int64_t b) {
    const auto dot = [&](int64_t i, int64_t j) {
      return std::inner_product(&projections.values[4 * i], &projections.values[4 * i] + 4,
                                &projections.values[4 * j], 0.0);
    };
    return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b)) / 0.5;
  };
  double expected = 0;
  for (int64_t a = 0; a < kRows; ++a) {
    double total = 0, positives = 0;
    for (int64_t b = 0; b < kRows; ++b) {
      if (b != a) total += std::exp(similarity(a, b));
      if (b != a && b % kImages == a % kImages) positives += similarity(a, b) / (kViews - 1);
    }
    expected += (std::log(total) - positives) / kRows;
  }
  for (const int size : {1, 2, 8}) {
    const double loss = on_ranks(size, [&](Rank& rank) {
                          const Variable mine =
                              slice(projections.to_tensor(), 1, Range{0, kImages}.part(rank.index(), size));
                          return contrastive_loss(reshape(mine, {kViews * mine.size(1), 4}), kViews, 0.5)
                              .value()
                              .global_mean();
                        }).back();
    CHECK(std::abs(loss / expected - 1) < 1e-6);
  }
}

}  // namespace
}  // namespace sherd::test
