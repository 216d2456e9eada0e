#include <algorithm>
#include <cmath>

#include "kernels/algebra.h"
#include "testing/op_families.h"

namespace sherd::test {
namespace {

using Index = const Shape&;

int64_t slid(int64_t size, int64_t window, int64_t stride, int64_t padding) {
  return (size + 2 * padding - window) / stride + 1;
}

/// `outside` beyond the edges.
double pixel(const Array& images, int64_t image, int64_t y, int64_t x, int64_t channel, double outside = 0) {
  const Shape& shape = images.shape;
  if (y < 0 || y >= shape[1] || x < 0 || x >= shape[2]) return outside;
  return images.values[((image * shape[1] + y) * shape[2] + x) * shape[3] + channel];
}

Array convolved(const Array& x, const Array& w, ConvolutionOptions o) {
  const int64_t outputs = w.shape[0], inputs = w.shape[1], height = w.shape[2], width = w.shape[3];
  const Shape shape{x.shape[0], slid(x.shape[1], height, o.stride, o.padding),
                    slid(x.shape[2], width, o.stride, o.padding), outputs};
  return Array::generate(shape, [&](Index i) {
    return sum_of(inputs * height * width, [&](int64_t k) {
      return w.values[i[3] * inputs * height * width + k] *
             pixel(x, i[0], i[1] * o.stride - o.padding + k / width % height,
                   i[2] * o.stride - o.padding + k % width,
                   i[3] / (outputs / o.groups) * inputs + k / (height * width));
    });
  });
}

void check_convolution(const CheckOp& check_op) {
  for (const auto& [images, weight, options] : std::vector<std::tuple<Shape, Shape, ConvolutionOptions>>{
           {{2, 5, 7, 3}, {5, 3, 3, 3}, {.padding = 1}},
           {{1, 9, 8, 1}, {4, 1, 7, 7}, {.stride = 2, .padding = 3}},
           {{2, 3, 4, 17}, {19, 17, 1, 1}, {}},
           {{2, 5, 4, 17}, {9, 17, 1, 1}, {.stride = 2}},
           {{2, 6, 4, 17}, {9, 17, 1, 1}, {.stride = 2}},
           {{1, 3, 11, 2}, {3, 2, 2, 3}, {.padding = 1}},
           {{65, 4, 4, 1}, {2, 1, 3, 3}, {.padding = 1}},
           {{2, 2, 2, 1}, {2, 1, 1, 1}, {.stride = 2, .padding = 2}},
           {{2, 1, 1, 16}, {16, 16, 3, 3}, {.stride = 2, .padding = 1}},
           {{2, 4, 2, 3}, {16, 3, 7, 7}, {.stride = 3, .padding = 3}},
           {{1, 5, 6, 6}, {9, 2, 2, 3}, {.groups = 3}},
           {{2, 4, 4, 9}, {9, 1, 3, 3}, {.padding = 1, .groups = 9}},
           {{0, 4, 4, 2}, {3, 2, 3, 3}, {}},
       }) {
    check_op(
        "convolution", {images, weight}, [&](Variables x) { return convolution(x[0], x[1], options); },
        [&](Arrays x) { return convolved(x[0], x[1], options); });
  }
}

void check_pooling(const CheckOp& check_op) {
  const Shape shape{2, 7, 6, 11};
  // Offsets finer than the inputs' steps keep any two values of a window apart.
  const Array offsets =
      Array::generate({7, 6, 1}, [](Index i) { return static_cast<double>(i[0] * 6 + i[1]) / 4096; });
  for (const PoolOptions& o : {PoolOptions{2, 2, 0}, PoolOptions{3, 2, 1}}) {
    const auto pooled = [&](const Array& x, double start, double (*combine)(double, double)) {
      return Array::generate(
          {2, slid(7, o.size, o.stride, o.padding), slid(6, o.size, o.stride, o.padding), 11}, [&](Index i) {
            double result = start;
            for (int64_t k = 0; k < o.size * o.size; ++k) {
              result = combine(result, pixel(x, i[0], i[1] * o.stride - o.padding + k / o.size,
                                             i[2] * o.stride - o.padding + k % o.size, i[3], start));
            }
            return result;
          });
    };
    check_op(
        "max_pool", {shape}, [&](Variables x) { return max_pool(x[0] + offsets.to_tensor(), o); },
        [&](Arrays x) {
          return pooled(Array::generate(shape, [&](Index i) { return x[0][i] + offsets[i]; }), -9,
                        [](double a, double b) { return std::max(a, b); });
        });
    check_op(
        "average_pool", {shape}, [&](Variables x) { return average_pool(x[0], o); },
        [&](Arrays x) {
          return pooled(x[0], 0, [](double a, double b) { return a + b; }).map([&](double sum) {
            return sum / static_cast<double>(o.size * o.size);
          });
        });
  }
  check_op(
      "global_average_pool", {shape}, [](Variables x) { return global_average_pool(x[0]); },
      [](Arrays x) {
        return Array::generate({2, 11}, [&](Index i) {
          return sum_of(42, [&](int64_t k) { return pixel(x[0], i[0], k / 6, k % 6, i[1]); }) / 42;
        });
      });
}

RunningStatistics running(int64_t channels) {
  return {kernels::full({channels}, 0.5), kernels::full({channels}, 2)};
}

void check_batch_norm(const CheckOp& check_op) {
  for (const Shape& shape : {Shape{2, 3, 5, 19}, Shape{1103, 31}, Shape{53, 16}}) {
    for (const bool training : {true, false}) {
      const Shape channels{shape[-1]};
      const auto normalised = [&](Arrays x) {
        const Moments batch(x[0]);
        return Array::generate(shape, [&](Index i) {
          return (x[0][i] - (training ? batch.mean[i] : 0.5)) /
                     std::sqrt((training ? batch.variance[i] : 2) + 1e-5) * x[1][i] +
                 x[2][i];
        });
      };
      check_op(
          "batch_norm", {shape, channels, channels},
          [&](Variables x) {
            return batch_norm(x[0], x[1], x[2], running(shape[-1]), {.training = training});
          },
          normalised);
      if (shape.ndim() == 2) continue;  // among so many values, some would sit on ReLU's corner
      for (const bool relu : {true, false}) {
        check_op(
            "batch_norm with a residual", {shape, channels, channels, shape},
            [&](Variables x) {
              return batch_norm(x[0], x[1], x[2], running(shape[-1]), {.training = training, .relu = relu},
                                x[3]);
            },
            [&](Arrays x) {
              const Array y = normalised(x);
              return Array::generate(shape,
                                     [&](Index i) { return std::max(y[i] + x[3][i], relu ? 0 : -1e9); });
            });
      }
    }
  }
}

void check_unit_length(const CheckOp& check_op) {
  check_op(
      "unit_length", {{3, 19}}, [](Variables x) { return unit_length(x[0]); },
      [](Arrays x) {
        return Array::generate({3, 19}, [&](Index i) {
          return x[0][i] / std::sqrt(sum_of(19, [&](int64_t j) { return std::pow(x[0][i.with(1, j)], 2); }));
        });
      });
}

}  // namespace

std::vector<OpFamily> vision_ops() {
  return {{"convolution", check_convolution},
          {"pooling", check_pooling},
          {"batch_norm", check_batch_norm},
          {"unit_length", check_unit_length}};
}

}  // namespace sherd::test
