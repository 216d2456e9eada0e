#include <algorithm>
#include <cmath>
#include <numbers>

#include "testing/op_families.h"

namespace sherd::test {
namespace {

using Index = const Shape&;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

void check_elementwise_functions(const CheckOp& check_op) {
  struct Row {
    const char* name;
    Variable (*op)(const Variable&);
    double (*reference)(double);
  };
  for (const Row& row : std::vector<Row>{
           {"abs", abs, [](double x) { return std::abs(x); }},
           {"exp", exp, [](double x) { return std::exp(x); }},
           {"log", [](const Variable& x) { return log(abs(x)); },
            [](double x) { return std::log(std::abs(x)); }},
           {"sqrt", [](const Variable& x) { return sqrt(abs(x)); },
            [](double x) { return std::sqrt(std::abs(x)); }},
           {"tanh", tanh, [](double x) { return std::tanh(x); }},
           {"sigmoid", sigmoid, logistic},
           {"softplus", softplus, [](double x) { return std::log1p(std::exp(x)); }},
           {"relu", relu, [](double x) { return std::max(x, 0.0); }},
           {"silu", silu, [](double x) { return x * logistic(x); }},
           {"gelu", gelu, [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; }},
           {"gelu_tanh", gelu_tanh,
            [](double x) {
              return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
            }},
           {"square", square, [](double x) { return x * x; }},
           {"cast", [](const Variable& x) { return cast(x, fp32); }, [](double x) { return x; }},
           {"scalars", [](const Variable& x) { return 1 - (-x * 3 + 2) / 4; },
            [](double x) { return 1 - (2 - x * 3) / 4; }},
           {"detach", [](const Variable& x) { return x + detach(x) * 0; }, [](double x) { return x; }},
       }) {
    for (const Shape& shape : {Shape{}, Shape{3, 37}, Shape{33'001}, Shape{4104}}) {
      check_op(
          row.name, {shape}, [&](Variables x) { return row.op(x[0]); },
          [&](Arrays x) { return x[0].map(row.reference); });
    }
  }
}

void check_broadcast_arithmetic(const CheckOp& check_op) {
  struct Row {
    const char* name;
    Variable (*op)(const Variable&, const Variable&);
    double (*reference)(double, double);
  };
  using V = const Variable&;
  // Doubling one operand keeps the two from being equal, where the slope jumps.
  for (const Row& row : std::vector<Row>{
           {"add", [](V a, V b) { return a + b; }, [](double a, double b) { return a + b; }},
           {"subtract", [](V a, V b) { return a - b; }, [](double a, double b) { return a - b; }},
           {"multiply", [](V a, V b) { return a * b; }, [](double a, double b) { return a * b; }},
           {"divide", [](V a, V b) { return a / (b + 3); }, [](double a, double b) { return a / (b + 3); }},
           {"maximum", [](V a, V b) { return maximum(a, b * 2); },
            [](double a, double b) { return std::max(a, b * 2); }},
           {"minimum", [](V a, V b) { return minimum(a, b * 2); },
            [](double a, double b) { return std::min(a, b * 2); }},
           {"greater", [](V a, V b) { return greater(a, b * 2) * a + b; },
            [](double a, double b) { return (a > b * 2 ? a : 0) + b; }},
       }) {
    for (const std::vector<Shape>& shapes : std::vector<std::vector<Shape>>{{{5, 19}, {5, 19}},
                                                                            {{2, 3, 19}, {19}},
                                                                            {{3, 1, 5}, {7, 1}},
                                                                            {{}, {9}},
                                                                            {{0, 3}, {3}},
                                                                            {{3, 5, 24}, {24}}}) {
      check_op(
          row.name, shapes, [&](Variables x) { return row.op(x[0], x[1]); },
          [&](Arrays x) {
            return Array::generate(broadcast(x[0].shape, x[1].shape),
                                   [&](Index i) { return row.reference(x[0][i], x[1][i]); });
          });
    }
  }
}

void check_reductions(const CheckOp& check_op) {
  for (const Shape& shape : {Shape{3, 5, 19}, Shape{2, 1, 4099}, Shape{3, 8, 16}}) {
    const auto total = [](Arrays x) {
      return Array{{}, {sum_of(x[0].shape.numel(), [&](int64_t i) { return x[0].values[i]; })}};
    };
    check_op("sum", {shape}, [](Variables x) { return sum(x[0]); }, total);
    check_op(
        "mean", {shape}, [](Variables x) { return mean(x[0]); },
        [&](Arrays x) {
          return total(x).map([&](double s) { return s / static_cast<double>(shape.numel()); });
        });
    for (const int dim : {0, 1, -1}) {
      const auto sums = [&](Arrays x) {
        return Array::generate(shape.with(dim, 1), [&](Index i) {
          return sum_of(shape[dim], [&](int64_t j) { return x[0][i.with(dim, j)]; });
        });
      };
      check_op(
          "sum along", {shape}, [&](Variables x) { return sum(x[0], {.dim = dim, .keep = true}); }, sums);
      check_op(
          "mean along", {shape}, [&](Variables x) { return mean(x[0], {dim}); },
          [&](Arrays x) {
            return Array{shape.without(dim), sums(x).values}.map(
                [&](double s) { return s / static_cast<double>(shape[dim]); });
          });
    }
  }
  for (const int dim : {0, 1}) {
    const Shape shape{5, 19};
    check_op(
        "max", {shape}, [&](Variables x) { return max(x[0], {.dim = dim, .keep = true}); },
        [&](Arrays x) {
          return Array::generate(shape.with(dim, 1), [&](Index i) {
            double peak = -10;
            for (int64_t j = 0; j < shape[dim]; ++j) peak = std::max(peak, x[0][i.with(dim, j)]);
            return peak;
          });
        });
  }
}

void check_views_and_indexing(const CheckOp& check_op) {
  const auto check_view = [&](const char* name, const std::function<Variable(const Variable&)>& op,
                              const Shape& result, const std::function<Shape(Index)>& source) {
    check_op(
        name, {{3, 4, 5}}, [&](Variables x) { return op(x[0]); },
        [&](Arrays x) { return Array::generate(result, [&](Index i) { return x[0][source(i)]; }); });
  };
  using V = const Variable&;
  const std::vector<int64_t> picks{3, 0, 3};
  check_view(
      "reshape", [](V x) { return reshape(x, {-1, 5}); }, {12, 5},
      [](Index i) { return Shape{i[0] / 4, i[0] % 4, i[1]}; });
  check_view(
      "transpose", [](V x) { return reshape(transpose(x, 0, 2), {20, 3}); }, {20, 3},
      [](Index i) { return Shape{i[1], i[0] % 4, i[0] / 4}; });
  check_view(
      "slice", [](V x) { return slice(x, 1, {1, 3}); }, {3, 2, 5},
      [](Index i) { return i.with(1, i[1] + 1); });
  check_view(
      "select", [](V x) { return select(x, -1, -2); }, {3, 4}, [](Index i) { return Shape{i[0], i[1], 3}; });
  check_view(
      "expand", [](V x) { return expand(slice(x, 1, {2, 3}), {2, 3, 7, 5}); }, {2, 3, 7, 5},
      [](Index i) { return Shape{i[1], 2, i[3]}; });
  check_view(
      "split and concatenate",
      [](V x) {
        const std::vector<Variable> parts = split(x, 2, {1, 2, 2});
        return concatenate({parts[2], parts[0]}, -1);
      },
      {3, 4, 3}, [](Index i) { return i.with(2, (i[2] + 3) % 5); });
  check_view(
      "index_select", [&](V x) { return index_select(x, 1, Tensor::from(picks, {3})); }, {3, 3, 5},
      [&](Index i) { return i.with(1, picks[i[1]]); });

  // In the small table, each entry is looked up hundreds of times.
  for (const Shape& table : {Shape{501, 67}, Shape{4, 8}}) {
    std::vector<int32_t> ids(602);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(derive_key(0, i) % (table[0] - 1));
    check_op(
        "embedding", {table}, [&](Variables x) { return embedding(x[0], Tensor::from(ids, {2, 301})); },
        [&](Arrays x) {
          return Array::generate({2, 301, table[1]},
                                 [&](Index i) { return x[0][{ids[i[0] * 301 + i[1]], i[2]}]; });
        });
  }
}

Array product(const Array& a, const Array& b) {
  const Shape batch = broadcast(a.shape.with(-1, 1).with(-2, 1), b.shape.with(-1, 1).with(-2, 1));
  return Array::generate(batch.with(-2, a.shape[-2]).with(-1, b.shape[-1]), [&](Index i) {
    return sum_of(a.shape[-1], [&](int64_t k) { return a[i.with(-1, k)] * b[i.with(-2, k)]; });
  });
}

Array transposed(const Array& a) {
  const auto swap = [](Index i) { return i.with(-1, i[-2]).with(-2, i[-1]); };
  return Array::generate(swap(a.shape), [&](Index i) { return a[swap(i)]; });
}

void check_matrix_products(const CheckOp& check_op) {
  for (const std::vector<Shape>& shapes : std::vector<std::vector<Shape>>{{{5, 7}, {7, 3}},
                                                                          {{2, 5, 7}, {7, 1}},
                                                                          {{4, 5, 7}, {4, 7, 3}},
                                                                          {{2, 1, 1, 7}, {3, 7, 4}},
                                                                          {{5, 1}, {2, 1, 3}}}) {
    check_op(
        "matmul", shapes, [](Variables x) { return matmul(x[0], x[1]); },
        [](Arrays x) { return product(x[0], x[1]); });
  }
  for (const Shape& residual : {Shape{2, 5, 9}, Shape{9}}) {
    check_op(
        "linear with a residual", {{2, 5, 7}, {7, 9}, {9}, residual},
        [](Variables x) { return linear(x[0], x[1], x[2], WeightLayout::input_major, x[3]); },
        [](Arrays x) {
          const Array y = product(x[0], x[1]);
          return Array::generate(y.shape, [&](Index i) { return y[i] + x[2][i] + x[3][i]; });
        });
  }
  check_op(
      "matmul of transposes", {{2, 7, 5}, {2, 3, 7}},
      [](Variables x) { return matmul(transpose(x[0]), transpose(x[1])); },
      [](Arrays x) { return product(transposed(x[0]), transposed(x[1])); });
  for (const Shape& input : {Shape{2, 9, 19}, Shape{1, 19}, Shape{0, 19}}) {
    const int64_t outputs = input[0] == 1 ? 34 : 35;
    check_op(
        "linear", {input, {outputs, 19}, {outputs}}, [](Variables x) { return linear(x[0], x[1], x[2]); },
        [](Arrays x) {
          const Array y = product(x[0], transposed(x[1]));
          return Array::generate(y.shape, [&](Index i) { return y[i] + x[2][i]; });
        });
  }
}

void check_softmax(const CheckOp& check_op) {
  for (const int dim : {0, -1}) {
    const auto logarithms = [&](Arrays x) {
      return Array::generate(x[0].shape, [&](Index i) {
        return x[0][i] -
               std::log(sum_of(x[0].shape[dim], [&](int64_t j) { return std::exp(x[0][i.with(dim, j)]); }));
      });
    };
    for (const Shape& shape : {Shape{3, 2, 37}, Shape{3, 40}}) {
      check_op("log_softmax", {shape}, [&](Variables x) { return log_softmax(x[0], dim); }, logarithms);
      check_op(
          "softmax", {shape}, [&](Variables x) { return softmax(x[0], dim); },
          [&](Arrays x) { return logarithms(x).map([](double y) { return std::exp(y); }); });
    }
  }
}

}  // namespace

std::vector<OpFamily> general_ops() {
  return {{"elementwise functions", check_elementwise_functions},
          {"broadcast arithmetic", check_broadcast_arithmetic},
          {"reductions", check_reductions},
          {"views and indexing", check_views_and_indexing},
          {"matrix products", check_matrix_products},
          {"softmax", check_softmax}};
}

}  // namespace sherd::test
