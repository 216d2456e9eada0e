#include "train/token_files.h"

#include <algorithm>
#include <array>

#include "runtime/error.h"
#include "train/data_files.h"

namespace sherd {
namespace {

namespace fs = std::filesystem;

/// How llm.c's files begin: the magic number, the version, the token count, and zeros.
using Header = std::array<int32_t, 256>;
constexpr int64_t kHeaderBytes = sizeof(Header);

struct Format {
  int32_t magic, version;
  int64_t token_bytes;
};
constexpr std::array<Format, 2> kFormats{{{20240520, 1, 2}, {20240801, 7, 4}}};

/// Well below the usual limit of 1024 for a process.
constexpr size_t kMostOpenFiles = 64;
constexpr int64_t kTokensInAWrite = int64_t{1} << 18;

struct Layout {
  int64_t offset, token_bytes, count;
};

Layout layout_of(const InputFile& file) {
  const std::string name = file.path().string();
  std::array<int32_t, 3> header{};
  file.read(0, std::as_writable_bytes(std::span(header)).first(std::min<size_t>(sizeof header, file.size())));
  const auto [magic, version, count] = header;
  const auto* const format = std::ranges::find(kFormats, magic, &Format::magic);
  if (format == kFormats.end()) {
    require<InputError>(file.size() % 2 == 0,
                        "{} has {} bytes, an odd number, so it does not hold 16-bit tokens", name,
                        file.size());
    return {0, 2, file.size() / 2};
  }
  require<InputError>(version == format->version, "{} has version {} in its header, and only {} is supported",
                      name, version, format->version);
  require<InputError>(count >= 0 && file.size() == kHeaderBytes + count * format->token_bytes,
                      "{} has {} bytes, but its header declares {} tokens, which take {}", name, file.size(),
                      count, kHeaderBytes + count * format->token_bytes);
  return {kHeaderBytes, format->token_bytes, count};
}

Tokens::Reader keeping_open(const InputFile& file, int64_t start) {
  return [file, start](int64_t offset, std::span<std::byte> bytes) { file.read(start + offset, bytes); };
}

Tokens::Reader opening_each_time(const InputFile& file, int64_t start) {
  return
      [path = file.path().string(), size = file.size(), start](int64_t offset, std::span<std::byte> bytes) {
        const InputFile again(path);
        require(again.size() == size, "{} has changed since the job began", path);
        again.read(start + offset, bytes);
      };
}

void write_file(const Tokens& tokens, Range range, const Format& format, const Path& path) {
  OutputFile file(path);
  const Header header{format.magic, format.version, static_cast<int32_t>(range.size())};
  file.append(std::as_bytes(std::span(header)));
  std::vector<int32_t> values;
  std::vector<std::byte> bytes;
  for_each_piece(range, kTokensInAWrite, [&](Range piece) {
    values.resize(piece.size());
    tokens.read(piece.begin, values);
    bytes.clear();
    pack_tokens(values, format.token_bytes, bytes);
    file.append(bytes);
  });
  file.sync();
}

/// Hidden, so that a folder of data does not take it in.
Path partial_name(const Path& file) {
  return file.parent_path() / ("." + file.filename().string() + ".partial");
}

}  // namespace

bool is_token_file(const Path& file) { return extension_of(file) == ".bin"; }

Tokens open_token_files(const std::vector<Path>& files) {
  Tokens tokens;
  for (const Path& path : files) {
    const InputFile file(path);
    const Layout layout = layout_of(file);
    const auto reader = files.size() <= kMostOpenFiles ? keeping_open : opening_each_time;
    tokens.append(path.string(), layout.token_bytes, layout.count, reader(file, layout.offset));
  }
  return tokens;
}

std::vector<Path> write_token_files(const Tokens& tokens, int64_t vocab_size, const Path& first_file,
                                    int64_t most_in_a_file) {
  const int64_t count = std::max<int64_t>(1, ceil_div(tokens.size(), most_in_a_file));
  std::vector<Path> files{first_file};
  for (int64_t index = 1; index < count; ++index) {
    files.push_back(first_file.parent_path() /
                    fmt::format("{}_{:04}.bin", first_file.stem().string(), index));
  }
  for (const Path& file : files) require<InputError>(!is_taken(file), "{} exists already", file.string());

  const Format& format = kFormats[token_bytes_for(vocab_size) == 4 ? 1 : 0];
  const auto remove_partial_files = [&] {
    for (std::error_code absent; const Path& file : files) fs::remove(partial_name(file), absent);
  };
  remove_partial_files();  // of a run that was killed
  try {
    for (int64_t index = 0; index < count; ++index) {
      write_file(tokens, Range{0, tokens.size()}.part(index, count), format, partial_name(files[index]));
    }
  } catch (const Error&) {
    remove_partial_files();
    throw;
  }
  for (const Path& file : files) rename_durably(partial_name(file), file);
  return files;
}

}  // namespace sherd
