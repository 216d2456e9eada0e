#include "testing/array.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/algebra.h"

namespace sherd::test {

Array Array::generate(const Shape& shape, const std::function<double(const Shape&)>& element) {
  Array array{shape, std::vector<double>(shape.numel())};
  Shape index;
  for (int dim = 0; dim < shape.ndim(); ++dim) index.push_back(0);
  for (double& value : array.values) {
    value = element(index);
    for (int dim = shape.ndim() - 1; dim >= 0 && ++index[dim] == shape[dim]; --dim) index[dim] = 0;
  }
  return array;
}

Array Array::random(const Shape& shape, uint64_t seed) {
  KeySequence keys{seed};
  return generate(shape,
                  [&](const Shape&) { return (static_cast<double>(keys.next() % 256) * 2 - 255) / 128; });
}

Array Array::of(const Tensor& tensor) {
  const std::vector<float> floats = kernels::to_floats(tensor);
  return {tensor.shape(), {floats.begin(), floats.end()}};
}

double Array::operator[](const Shape& index) const {
  const int64_t* position = index.end() - shape.ndim();
  int64_t offset = 0;
  for (const int64_t size : shape) {
    offset = offset * size + (size == 1 ? 0 : *position);
    ++position;
  }
  return values.at(offset);
}

Array Array::map(const std::function<double(double)>& function) const {
  Array result = *this;
  std::ranges::transform(values, result.values.begin(), function);
  return result;
}

Tensor Array::to_tensor(DType dtype) const {
  return kernels::dense(Tensor::from(std::vector<float>(values.begin(), values.end()), shape), dtype);
}

double sum_of(int64_t count, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

Moments::Moments(const Array& x) {
  const int64_t channels = x.shape[-1], rows = x.shape.numel() / channels;
  const auto over_rows = [&](const std::function<double(double, int64_t)>& term) {
    return Array::generate({channels}, [&](const Shape& c) {
      return sum_of(rows, [&](int64_t row) { return term(x.values[row * channels + c[0]], c[0]); }) /
             static_cast<double>(rows);
    });
  };
  mean = over_rows([](double value, int64_t) { return value; });
  variance = over_rows([&](double value, int64_t c) { return std::pow(value - mean.values[c], 2); });
}

double relative_error(const Array& actual, const Array& expected, double least_scale) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.shape != expected.shape) return kInfinity;
  double error = 0, scale = least_scale;
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const double difference = std::abs(actual.values[i] - expected.values[i]);
    if (std::isnan(difference)) return kInfinity;
    error = std::max(error, difference);
    scale = std::max(scale, std::abs(expected.values[i]));
  }
  return error / scale;
}

double tolerance_of(DType dtype) {
  if (dtype == fp32) return 1e-5;
  return dtype == bf16 ? 4 * 0x1p-8 : 4 * 0x1p-11;
}

}  // namespace sherd::test
