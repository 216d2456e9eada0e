#include "train/images/idx.h"

#include <arpa/inet.h>
#include <zlib.h>

#include <memory>

#include "runtime/arithmetic.h"
#include "runtime/error.h"

namespace sherd {

IdxArray read_idx(const Path& file, int dimensions) {
  const std::string name = InputFile(file).path().string();
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> stream(gzopen(name.c_str(), "rbe"), gzclose);
  const auto read = [&](void* to, int64_t bytes) {
    require<InputError>(gzread(stream.get(), to, static_cast<unsigned>(bytes)) == bytes,
                        "{} is cut short or corrupt", name);
  };
  const auto read_number = [&] {
    uint32_t big_endian = 0;
    read(&big_endian, sizeof big_endian);
    return int64_t{ntohl(big_endian)};
  };

  constexpr int64_t kUnsignedBytes = 0x0800;
  require<InputError>(read_number() == kUnsignedBytes + dimensions,
                      "{} is not an IDX file of bytes in {} dimensions", name, dimensions);
  IdxArray array;
  int64_t count = 1;
  for (int dim = 0; dim < dimensions; ++dim) {
    const int64_t size = array.shape.emplace_back(read_number());
    require<InputError>(size > 0 && size <= IdxArray::kMostBytes / count,
                        "{} is empty, or larger than the limit of {} bytes", name, IdxArray::kMostBytes);
    count *= size;
  }
  // In pieces, so that a header cannot claim memory that the file does not fill.
  for_each_piece({0, count}, int64_t{1} << 24, [&](Range piece) {
    array.values.resize(piece.end);
    read(&array.values[piece.begin], piece.size());
  });
  // Reading past the end makes zlib verify its checksum.
  uint8_t extra = 0;
  require<InputError>(gzread(stream.get(), &extra, 1) == 0, "{} is corrupt, or longer than its header says",
                      name);
  return array;
}

}  // namespace sherd
