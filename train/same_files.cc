#include "train/same_files.h"

#include <xxhash.h>

#include "runtime/agreement.h"
#include "runtime/arithmetic.h"
#include "runtime/random.h"

namespace sherd {
namespace {

constexpr int64_t kSamples = 256, kSampleBytes = int64_t{1} << 16;

/// Of the bytes at the beginning of each stride through all the files.
uint64_t hash_samples(const std::vector<Path>& files, int64_t stride) {
  uint64_t hash = 0;
  Range bytes;
  for (const Path& path : files) {
    const InputFile file(path);
    bytes = Range{0, file.size()}.shifted(bytes.end);
    hash = derive_key(hash, file.size());
    for (int64_t start = bytes.begin / stride * stride; start < bytes.end; start += stride) {
      const Range part = bytes.overlap({start, start + kSampleBytes}).shifted(-bytes.begin);
      const std::string sample = file.read_text(part.begin, part.size());
      hash = XXH3_64bits_withSeed(sample.data(), sample.size(), hash);
    }
  }
  return hash;
}

}  // namespace

void require_same_files(Communicator& communicator, const std::vector<Path>& files) {
  if (communicator.size() == 1) return;
  int64_t bytes = 0;
  for (const Path& path : files) bytes += InputFile(path).size();
  const uint64_t hash = hash_samples(files, std::max(kSampleBytes, ceil_div(bytes, kSamples)));
  require_agreement(
      communicator, "data files",
      {{"contents", fmt::format("{} files, {} bytes, hash {:016x}", files.size(), bytes, hash)}});
}

}  // namespace sherd
