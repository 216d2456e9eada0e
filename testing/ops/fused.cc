#include <cmath>
#include <numbers>

#include "testing/op_families.h"

namespace sherd::test {
namespace {

using Index = const Shape&;

Array normalised(const Array& x, const Array& weight, const Array& bias, NormOptions options) {
  const int64_t width = x.shape[-1];
  const auto mean_over_row = [&](int64_t row, const auto& term) {
    return sum_of(width, [&](int64_t j) { return term(x.values[row * width + j]); }) /
           static_cast<double>(width);
  };
  Array y = x;
  for (int64_t row = 0; row < x.shape.numel() / width; ++row) {
    const double mean = options.centered ? mean_over_row(row, [](double v) { return v; }) : 0;
    const double deviation =
        std::sqrt(mean_over_row(row, [&](double v) { return (v - mean) * (v - mean); }) + options.epsilon);
    for (int64_t j = 0; j < width; ++j) {
      double& value = y.values[row * width + j];
      value = (value - mean) / deviation * weight.values[j] + (bias.values.empty() ? 0 : bias.values[j]);
    }
  }
  return y;
}

void check_norms(const CheckOp& check_op) {
  for (const Shape& shape : {Shape{2, 3, 37}, Shape{0, 5}, Shape{251, 131}, Shape{3, 4104}, Shape{3, 4101},
                             Shape{67, 24}, Shape{39, 896}, Shape{5, 1544}}) {
    const Shape row{shape[-1]};
    check_op(
        "layer_norm", {shape, row, row}, [](Variables x) { return layer_norm(x[0], x[1], x[2], 0.1); },
        [](Arrays x) { return normalised(x[0], x[1], x[2], {true, 0.1}); });
    check_op(
        "rms_norm", {shape, row}, [](Variables x) { return rms_norm(x[0], x[1], 0.1); },
        [](Arrays x) { return normalised(x[0], x[1], {}, {false, 0.1}); });
    for (const bool centered : {false, true}) {
      const auto both_results = [&](Variables x) {
        const auto [normed, total] = add_and_norm(x[0], x[1], x[2], x[3], {.centered = centered});
        return normed + total / 2;
      };
      check_op("add_and_norm", {shape, shape, row, row}, both_results, [&](Arrays x) {
        const Array total = Array::generate(shape, [&](Index i) { return x[0][i] + x[1][i]; });
        const Array normed = normalised(total, x[2], x[3], {.centered = centered});
        return Array::generate(shape, [&](Index i) { return normed[i] + total[i] / 2; });
      });
    }
  }
}

void check_swiglu_and_dropout(const CheckOp& check_op) {
  for (const int64_t width : {1, 37, 2051, 1400}) {
    check_op(
        "swiglu", {{3, 2 * width}}, [](Variables x) { return swiglu(x[0]); },
        [&](Arrays x) {
          return Array::generate({3, width}, [&](Index i) {
            return x[0][i] / (1 + std::exp(-x[0][i])) * x[0][{i[0], i[1] + width}];
          });
        });
  }
  for (const int64_t size : {33'001, 2056}) {
    const Array mask = first_dropout_mask({size}, 0.25);
    check_op(
        "dropout", {mask.shape}, [](Variables x) { return dropout(x[0], 0.25); },
        [&](Arrays x) { return Array::generate(mask.shape, [&](Index i) { return x[0][i] * mask[i]; }); });
  }
}

/// The first three heads of `x`, rotated with a theta of 100.
Array rotate_heads(const Array& x, int64_t head_size) {
  const int64_t half = head_size / 2;
  return Array::generate(x.shape, [&](Index i) {
    if (i[2] >= 3 * head_size) return x[i];
    const double angle = static_cast<double>(i[1]) *
                         std::pow(100, -static_cast<double>(i[2] % half) / static_cast<double>(half));
    const double partner = i[2] % head_size < half ? -x[i.with(2, i[2] + half)] : x[i.with(2, i[2] - half)];
    return x[i] * std::cos(angle) + partner * std::sin(angle);
  });
}

void check_rope(const CheckOp& check_op) {
  for (const int64_t head : {2, 38, 48, 128, 514}) {
    const Shape shape{2, head < 128 ? 7 : 3, 4 * head};
    const auto make_table = [&] { return rope_table(rope_frequencies(head, 100), 9); };
    const auto normalize_and_rotate = [&](Arrays x) {
      const Array by_head{{shape.numel() / head, head}, x[0].values};
      const std::array norms{normalised(by_head, x[1], {}, {false, 0.1}),
                             normalised(by_head, x[2], {}, {false, 0.1})};
      Array result = x[0];
      for (int64_t i = 0; i < shape.numel(); ++i) {
        if (const int64_t index = i / head % 4; index < 3) result.values[i] = norms[index / 2].values[i];
      }
      return rotate_heads(result, head);
    };
    // A temporary is changed in place, and an input that others hold is not.
    for (const bool is_temporary : {false, true}) {
      const auto get_input = [&](Variables x) { return is_temporary ? x[0] * 1 : x[0]; };
      check_op(
          "rope", {shape}, [&](Variables x) { return rope(get_input(x), make_table(), 3); },
          [&](Arrays x) { return rotate_heads(x[0], head); });
      check_op(
          "norm_and_rope", {shape, {head}, {head}},
          [&](Variables x) { return norm_and_rope(get_input(x), make_table(), {{2, x[1]}, {1, x[2]}}, 0.1); },
          normalize_and_rotate);
    }
  }
}

/// `x` [rows, inputs] times `weight` [inputs, outputs], plus `bias` if it has elements.
Array apply_linear(const Array& x, const Array& weight, const Array& bias) {
  const int64_t inputs = weight.shape[0], outputs = weight.shape[1];
  return Array::generate({x.shape[0], outputs}, [&](Index i) {
    return (bias.values.empty() ? 0 : bias.values[i[1]]) + sum_of(inputs, [&](int64_t k) {
             return x.values[i[0] * inputs + k] * weight.values[k * outputs + i[1]];
           });
  });
}

/// Graphs in which backward fuses the gradient of a bias or of a residual into another op's kernel.
void check_fused_linear_layers(const CheckOp& check_op) {
  const auto gelu_of = [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  };
  const auto add = [](const Array& a, const Array& b) {
    return Array::generate(a.shape, [&](Index i) { return a[i] + b[i]; });
  };
  constexpr WeightLayout kLayout = WeightLayout::input_major;
  for (const auto& [rows, width] : {std::pair<int64_t, int64_t>{5, 7}, {0, 8}, {19, 8}, {1031, 16}}) {
    // Small weights keep the sums of order 1, for which the tolerances are.
    const auto scale_down = [](const Array& weight) { return weight.map([](double x) { return x / 4; }); };
    const std::vector<Shape> shapes{{rows, width}, {width, width}, {width}};
    check_op(
        "linear_gelu_tanh", shapes,
        [&](Variables x) { return linear_gelu_tanh(x[0], x[1] / 4, x[2], kLayout); },
        [&](Arrays x) { return apply_linear(x[0], scale_down(x[1]), x[2]).map(gelu_of); });
    check_op(
        "linear_gelu_tanh with no bias, and a residual", {shapes[0], shapes[1]},
        [&](Variables x) { return linear_gelu_tanh(x[0], x[1] / 4, {}, kLayout) + x[0]; },
        [&](Arrays x) { return add(apply_linear(x[0], scale_down(x[1]), {}).map(gelu_of), x[0]); });
    // With a second use before the norm, the norm's kernel does not give all of the bias's gradient.
    for (const bool has_earlier_use : {false, true}) {
      check_op(
          "a norm between a linear layer and a residual", {shapes[0], shapes[1], shapes[2], shapes[2]},
          [&](Variables x) {
            const Variable stream = linear(x[0], x[1] / 4, x[2], kLayout, x[0]);
            const Variable residual = has_earlier_use ? stream * 1 : stream;
            return layer_norm(stream, x[3], {}, 0.1) + residual;
          },
          [&](Arrays x) {
            const Array stream = add(apply_linear(x[0], scale_down(x[1]), x[2]), x[0]);
            return add(normalised(stream, x[3], {}, {true, 0.1}), stream);
          });
    }
  }
}

std::vector<int32_t> make_targets(int64_t rows, int64_t classes) {
  std::vector<int32_t> targets(rows);
  for (int64_t row = 0; row < rows; ++row)
    targets[row] = row % 5 == 3 ? kIgnoredTarget : static_cast<int32_t>(classes - 1 - row * 7 % classes);
  return targets;
}

Array negative_log_likelihoods(const Array& logits, const std::vector<int32_t>& targets) {
  return Array::generate({logits.shape[0]}, [&](Index i) {
    if (targets[i[0]] == kIgnoredTarget) return 0.0;
    const double* const row = &logits.values[i[0] * logits.shape[1]];
    return std::log(sum_of(logits.shape[1], [&](int64_t j) { return std::exp(row[j]); })) -
           row[targets[i[0]]];
  });
}

Array total_of(const Array& array) {
  return {{}, {sum_of(array.shape.numel(), [&](int64_t i) { return array.values[i]; })}};
}

void check_cross_entropy(const CheckOp& check_op) {
  // More than 1024 rows take several chunks.
  for (const auto& [rows, classes] :
       {std::pair<int64_t, int64_t>{7, 67}, {1031, 37}, {5, 4203}, {3, 1}, {0, 5}, {9, 72}}) {
    const std::vector<int32_t> targets = make_targets(rows, classes);
    const auto labels = [&] { return Tensor::from(targets, {rows}); };
    check_op(
        "target_losses", {{rows, classes}}, [&](Variables x) { return target_losses(x[0], labels()); },
        [&](Arrays x) { return negative_log_likelihoods(x[0], targets); });

    const auto losses = [&](Arrays x) {
      const Array logits = Array::generate({rows, classes}, [&](Index i) {
        return sum_of(3, [&](int64_t k) { return x[0].values[i[0] * 3 + k] * x[1].values[i[1] * 3 + k]; });
      });
      return negative_log_likelihoods(logits, targets);
    };
    const std::vector<Shape> inputs{{rows, 3}, {classes, 3}};
    check_op(
        "linear_target_losses", inputs,
        [&](Variables x) { return linear_target_losses(x[0], x[1], labels()); }, losses);
    // The deferred sum is filled in by the backward that the check runs before it reads it.
    check_op(
        "linear_cross_entropy", inputs,
        [&](Variables x) { return linear_cross_entropy(x[0], x[1], labels()).terms()[0].sum; },
        [&](Arrays x) { return total_of(losses(x)); });
  }
}

/// A row that is longer than any GPU's shared memory.
void check_large_vocabulary(const CheckOp& check_op) {
  constexpr int64_t kClassCount = 120'008;
  const std::vector<int32_t> targets{kClassCount - 1, 3};
  check_op(
      "target_losses", {{2, kClassCount}},
      [&](Variables x) { return target_losses(x[0], Tensor::from(targets, {2})); },
      [&](Arrays x) { return negative_log_likelihoods(x[0], targets); });
}

void check_other_losses(const CheckOp& check_op) {
  const Shape shape{3, 7};
  const auto check_loss = [&](const char* name, Loss (*op)(const Variable&, const Variable&),
                              double (*term)(double, double)) {
    check_op(
        name, {shape, shape}, [&](Variables x) { return op(x[0], x[1]).terms()[0].sum; },
        [&](Arrays x) {
          return total_of(Array::generate(shape, [&](Index i) { return term(x[0][i], x[1][i]); }));
        });
  };
  check_loss("mean_squared_error", mean_squared_error, [](double x, double y) { return (x - y) * (x - y); });
  check_loss("binary_cross_entropy", binary_cross_entropy, [](double x, double y) {
    const double chance = 1 / (1 + std::exp(-x));
    return -y * std::log(chance) - (1 - y) * std::log(1 - chance);
  });
}

}  // namespace

std::vector<OpFamily> fused_ops() {
  return {{"norms", check_norms},
          {"swiglu and dropout", check_swiglu_and_dropout},
          {"rope", check_rope},
          {"cross-entropy", check_cross_entropy},
          {"a large vocabulary", check_large_vocabulary},
          {"fused linear layers", check_fused_linear_layers},
          {"other losses", check_other_losses}};
}

}  // namespace sherd::test
