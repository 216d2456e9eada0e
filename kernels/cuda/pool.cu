#include "kernels/convolution.h"
#include "kernels/cuda/launch.cuh"

namespace sherd::kernels {
namespace cuda {
namespace {

/// The images before and after pooling.
struct Geometry {
  Geometry(const PoolSpec& pool, const Shape& before, const Shape& after)
      : spec(pool),
        height(before[1]),
        width(before[2]),
        pooled_height(after[1]),
        pooled_width(after[2]),
        channels(before[3]),
        share(1.0F / static_cast<float>(pool.size * pool.size)) {}

  SHERD_FORMULA Chunk before(int64_t image, int64_t row, int64_t column, Chunk chunk) const {
    return chunk.shifted(((image * height + row) * width + column) * channels);
  }
  SHERD_FORMULA Chunk after(int64_t image, int64_t row, int64_t column, Chunk chunk) const {
    return chunk.shifted(((image * pooled_height + row) * pooled_width + column) * channels);
  }

  /// The windows along one side that hold `position`.
  SHERD_FORMULA Range windows_over(int64_t position, int64_t count) const {
    const int64_t reach = position + spec.padding;
    return Range{reach < spec.size ? 0 : (reach - spec.size) / spec.stride + 1, reach / spec.stride + 1}
        .overlap({0, count});
  }

  PoolSpec spec;
  int64_t height, width, pooled_height, pooled_width, channels;
  float share;
};

struct PoolPixel {
  SHERD_FORMULA void operator()(int64_t pixel, Chunk chunk) const {
    const int64_t line = pixel / at.pooled_width, image = line / at.pooled_height;
    const Range rows = at.spec.window(line % at.pooled_height, at.height);
    const Range columns = at.spec.window(pixel % at.pooled_width, at.width);
    Real result = at.spec.is_max ? -kInfinity : 0.0F;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const Real x = load(input, at.before(image, row, column, chunk));
        result = at.spec.is_max ? max(result, x) : result + x * at.share;
      }
    }
    store(output, chunk.shifted(pixel * at.channels), result);
  }

  Geometry at;
  Elements input, output;
};

/// Each pixel of the input collects from the windows over it, so none is written twice.
struct CollectGradient {
  SHERD_FORMULA void operator()(int64_t pixel, Chunk chunk) const {
    const int64_t line = pixel / at.width, image = line / at.height, y = line % at.height,
                  x = pixel % at.width;
    const Range rows = at.windows_over(y, at.pooled_height), columns = at.windows_over(x, at.pooled_width);
    Real sum = 0.0F;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const Real part = at.spec.is_max ? is_first_peak(image, row, column, y, x, chunk) : at.share;
        sum += part * load(d_output, at.after(image, row, column, chunk));
      }
    }
    store(d_input, chunk.shifted(pixel * at.channels), sum);
  }

  SHERD_FORMULA Real is_first_peak(int64_t image, int64_t window_row, int64_t window_column, int64_t y,
                                   int64_t x, Chunk chunk) const {
    const Real peak = load(output, at.after(image, window_row, window_column, chunk));
    const Range columns = at.spec.window(window_column, at.width);
    Real holds = is_equal(load(input, at.before(image, y, x, chunk)), peak);
    for (int64_t row = at.spec.window(window_row, at.height).begin; row <= y; ++row) {
      for (int64_t column = columns.begin; column < (row < y ? columns.end : x); ++column) {
        holds = holds * (1.0F - is_equal(load(input, at.before(image, row, column, chunk)), peak));
      }
    }
    return holds;
  }

  Geometry at;
  Elements input, output, d_output, d_input;
};

}  // namespace
}  // namespace cuda

void Pool::run_on_cuda(GpuQueue& queue) const {
  cuda::for_each_row_chunk(queue, output.shape().product(0, 3), output.size(3),
                           cuda::PoolPixel{{spec, input.shape(), output.shape()}, input, output});
}

void PoolBackward::run_on_cuda(GpuQueue& queue) const {
  cuda::for_each_row_chunk(
      queue, d_input.shape().product(0, 3), d_input.size(3),
      cuda::CollectGradient{{spec, d_input.shape(), d_output.shape()}, input, output, d_output, d_input});
}

}  // namespace sherd::kernels
