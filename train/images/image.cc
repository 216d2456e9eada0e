#include "train/images/image.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

// libjpeg's headers need <cstdio>, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
#include <png.h>
// clang-format on

#include "runtime/error.h"
#include "train/images/exif.h"

namespace sherd {
namespace {

constexpr std::string_view kJpegSignature = "\xFF\xD8\xFF";
constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1A\n";
constexpr int64_t kMostFileBytes = int64_t{1} << 30;

/// Thrown through the decoders, which expect their error handlers not to return.
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// No file of either kind holds more than about half of this, which takes a blank PNG of one bit a pixel.
constexpr int64_t kMostPixelsInAByte = int64_t{1} << 14;
/// Each scan of a progressive JPEG goes over the whole image, however short it is. Ten are usual.
constexpr int kMostScans = 500;

Image blank(int64_t height, int64_t width, int64_t channels, int64_t file_bytes) {
  require<Unreadable>(height * width <= Image::kMostPixels, "it has {}x{} pixels, and the limit is {}", width,
                      height, Image::kMostPixels);
  require<Unreadable>(height * width <= kMostPixelsInAByte * std::max<int64_t>(file_bytes, 256),
                      "it is too short for {}x{} pixels", width, height);
  return {height, width, channels, std::vector<uint8_t>(height * width * channels)};
}

/// JPEG stores the inks inverted, so each is the share of light that it lets through.
void cmyk_to_rgb(Image& image) {
  const size_t count = image.pixels.size() / 4;
  for (size_t pixel = 0; pixel < count; ++pixel) {
    const int black = image.pixels[4 * pixel + 3];
    for (size_t ink = 0; ink < 3; ++ink)
      image.pixels[3 * pixel + ink] = (image.pixels[4 * pixel + ink] * black + 127) / 255;
  }
  image.pixels.resize(3 * count);
  image.channels = 3;
}

[[noreturn]] void fail_jpeg(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  throw Unreadable(message.data());
}

/// Cameras' files often draw harmless warnings. Those that mean missing or wrong pixels are errors.
void judge_jpeg_message(j_common_ptr jpeg, int level) {
  constexpr std::array kHarmless{JWRN_ADOBE_XFORM, JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR,
                                 JWRN_NOT_SEQUENTIAL};
  if (level < 0 && std::ranges::count(kHarmless, jpeg->err->msg_code) == 0) fail_jpeg(jpeg);
}

Image decode_jpeg(std::string_view bytes) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors)};
  errors.error_exit = fail_jpeg;
  errors.emit_message = judge_jpeg_message;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&jpeg,
                                                                                  jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg_progress_mgr progress{.progress_monitor = [](j_common_ptr decoder) {
    require<Unreadable>(reinterpret_cast<j_decompress_ptr>(decoder)->input_scan_number <= kMostScans,
                        "it has more than the limit of {} scans", kMostScans);
  }};
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_read_header(&jpeg, TRUE);
  require<Unreadable>(jpeg.out_color_space != JCS_UNKNOWN, "its colour space is unknown");

  Image image = blank(jpeg.image_height, jpeg.image_width, jpeg.num_components, std::ssize(bytes));
  jpeg_start_decompress(&jpeg);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = &image.pixels[jpeg.output_scanline * image.width * image.channels];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  if (jpeg.out_color_space == JCS_CMYK) cmyk_to_rgb(image);
  return upright(std::move(image), exif_orientation(bytes));
}

Image decode_png(std::string_view bytes) {
  struct Reader {
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp /*png*/, const char* error) { throw Unreadable(error); },
        [](png_structp /*png*/, const char* /*warning*/) {});
    png_infop info = png_create_info_struct(png);
  };
  const Reader reader;
  const int64_t file_bytes = std::ssize(bytes);
  png_set_read_fn(reader.png, &bytes, [](png_structp png, png_bytep to, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    require<Unreadable>(count <= rest.size(), "it is cut short");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
  });
  // Text and colour profiles are of no use here, and may unpack to gigabytes.
  png_set_keep_unknown_chunks(reader.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_read_info(reader.png, reader.info);
  png_set_expand(reader.png);
  png_set_scale_16(reader.png);
  png_set_strip_alpha(reader.png);
  png_set_interlace_handling(reader.png);
  png_read_update_info(reader.png, reader.info);

  Image image =
      blank(png_get_image_height(reader.png, reader.info), png_get_image_width(reader.png, reader.info),
            png_get_channels(reader.png, reader.info), file_bytes);
  std::vector<png_bytep> rows(image.height);
  for (int64_t row = 0; row < image.height; ++row)
    rows[row] = &image.pixels[row * image.width * image.channels];
  png_read_image(reader.png, rows.data());
  return image;
}

}  // namespace

bool looks_like_image(const Path& file) {
  const InputFile input(file);
  const std::string start = input.read_text(0, std::min(input.size(), std::ssize(kPngSignature)));
  return start.starts_with(kJpegSignature) || start == kPngSignature;
}

Image decode_image(const Path& file) {
  const std::string bytes = InputFile(file).read_all(kMostFileBytes);
  try {
    if (bytes.starts_with(kJpegSignature)) return decode_jpeg(bytes);
    require<Unreadable>(bytes.starts_with(kPngSignature), "it is neither a JPEG nor a PNG");
    return decode_png(bytes);
  } catch (const Unreadable& reason) {
    fail<InputError>("{} is not a readable image: {}", file.string(), reason.what());
  }
}

}  // namespace sherd
