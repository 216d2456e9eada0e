#include <algorithm>
#include <cmath>
#include <set>

#include "autograd/backward.h"
#include "testing/op_families.h"

namespace sherd::test {
namespace {

using Index = const Shape&;

Array attended(const Array& qkv, const AttentionOptions& options, const Array& mask) {
  const int64_t length = qkv.shape[1], width = qkv.shape[2],
                size = width / (options.heads + 2 * options.kv_heads);
  const double scale = options.scale.value_or(1 / std::sqrt(size));
  Array output{qkv.shape.with(2, options.heads * size),
               std::vector<double>(qkv.shape[0] * length * options.heads * size)};
  for (int64_t query = 0; query < qkv.shape[0] * length * options.heads; ++query) {
    const int64_t head = query % options.heads, position = query / options.heads % length;
    const int64_t key_head = options.heads + head / (options.heads / options.kv_heads);
    const double* const sequence = &qkv.values[query / options.heads / length * length * width];
    double* const result = &output.values[query * size];
    double total = 0;
    for (int64_t key = 0; key < (options.causal ? position + 1 : length); ++key) {
      const double* const k = sequence + key * width + key_head * size;
      double score = 0;
      for (int64_t d = 0; d < size; ++d) score += sequence[position * width + head * size + d] * k[d];
      const double weight = std::exp(score * scale);
      total += weight;
      for (int64_t d = 0; d < size; ++d)
        result[d] += weight * mask.values[query * length + key] * k[options.kv_heads * size + d];
    }
    for (int64_t d = 0; d < size; ++d) result[d] /= total;
  }
  return output;
}

void check_attention(const CheckOp& check_op) {
  struct Row {
    int64_t batch, length, head_size;
    AttentionOptions options;
  };
  for (const Row& row : std::vector<Row>{
           {1, 1, 1, {.heads = 1, .kv_heads = 1}},
           {0, 5, 4, {.heads = 2, .kv_heads = 1}},
           {2, 0, 4, {.heads = 2, .kv_heads = 1}},
           {2, 37, 19, {.heads = 6, .kv_heads = 2, .scale = 0.3}},
           {2, 40, 16, {.heads = 4, .kv_heads = 2}},  // cuDNN takes heads of whole 16-byte words
           {1, 1, 8, {.heads = 1, .kv_heads = 1}},
           {1, 70, 112, {.heads = 3, .kv_heads = 1}},  // bands of each width, and a position in two blocks
           {1, 35, 136, {.heads = 1, .kv_heads = 1, .causal = false}},
           {3,
            33,
            9,
            {.heads = 2, .kv_heads = 2, .causal = false, .dropout = 0.25}},  // but has masks of its own
           {1, 301, 5, {.heads = 2, .kv_heads = 1, .dropout = 0.25}},  // several tiles, and too few heads for
                                                                       // the threads
           {1, 259, 3, {.heads = 1, .kv_heads = 1, .causal = false}},
           {1, 1541, 1, {.heads = 1, .kv_heads = 1}},  // many blocks and tiles
       }) {
    const AttentionOptions& options = row.options;
    const Array mask =
        first_dropout_mask({row.batch, row.length, options.heads, row.length}, options.dropout);
    check_op(
        "attention", {{row.batch, row.length, (options.heads + 2 * options.kv_heads) * row.head_size}},
        [&](Variables x) { return attention(x[0], options); },
        [&](Arrays x) { return attended(x[0], options, mask); });
  }
}

}  // namespace

double attention_dropout_error(const AttentionShape& shape, double rate) {
  // With no scores, and the identity for values, the output is the mask over the length.
  const auto [batch, length, heads] = shape;
  const Array qkv = Array::generate({batch, length, 3 * heads * length}, [&](Index i) {
    return i[2] >= 2 * heads * length && i[2] % length == i[1] ? 1 : 0;
  });
  const Variable input = Variable::leaf(qkv.to_tensor(fp16));
  const Variable output = attention(input, {.heads = heads, .causal = false, .dropout = rate});
  const Array weights = Array::random(output.shape(), 1);
  backward(sum(cast(output, fp32) * weights.to_tensor()));

  const Array shares = Array::of(output.tensor());
  std::set<std::vector<bool>> rows;
  for (auto first = shares.values.begin(); first != shares.values.end(); first += length)
    rows.emplace(first, first + length);
  const double dropped =
      static_cast<double>(std::ranges::count(shares.values, 0)) / static_cast<double>(shares.values.size());
  const double max_deviation = 4 * std::sqrt(rate * (1 - rate) / static_cast<double>(shares.values.size()));
  if (std::ssize(rows) < batch * length * heads * 9 / 10 || std::abs(dropped - rate) > max_deviation)
    return INFINITY;
  if (std::abs(std::ranges::max(shares.values) * static_cast<double>(length) * (1 - rate) - 1) >
      tolerance_of(fp16))
    return INFINITY;

  const Array expected = Array::generate(output.shape(), [&](Index i) {
    const int64_t key_column = i[2] / length * length + i[1];
    return sum_of(
        length, [&](int64_t query) { return shares[{i[0], query, key_column}] * weights[i.with(1, query)]; });
  });
  return relative_error(Array::of(input.gradient().slice(2, {2 * heads * length, 3 * heads * length})),
                        expected);
}

double measure_low_score_attention_error() {
  constexpr int64_t kHeadSize = 64;
  const Array qkv = Array::random({1, 192, 3 * kHeadSize}, 1),
              weights = Array::random({1, 192, kHeadSize}, 2);
  // The first element of each query and key gives every score the same offset, which a softmax ignores.
  const auto with_offset = [&](double query, double key) {
    return Array::generate(qkv.shape, [&](Index i) {
      if (i[2] == 0) return query;
      return i[2] == kHeadSize ? key : qkv[i];
    });
  };
  double error = 0;
  for (const bool causal : {true, false}) {
    const AttentionOptions options{.heads = 1, .kv_heads = 1, .causal = causal};
    const auto differentiate = [&](const Array& values, DType dtype) {
      const Variable input = Variable::leaf(values.to_tensor(dtype));
      const Variable output = attention(input, options);
      backward(sum(cast(output, fp32) * weights.to_tensor()));
      return std::pair{Array::of(output.tensor()), input.gradient()};
    };
    const auto [output, gradient] = differentiate(with_offset(32, -32), bf16);
    const Array ones{{192, 192}, std::vector<double>(int64_t{192} * 192, 1)};
    const Range other_query_elements{1, kHeadSize};
    const Array expected_gradient =
        Array::of(differentiate(with_offset(0, 0), fp32).second.slice(2, other_query_elements));
    error =
        std::max({error, relative_error(output, attended(with_offset(0, 0), options, ones), 1),
                  relative_error(Array::of(gradient.slice(2, other_query_elements)), expected_gradient, 1)});
  }
  return error;
}

std::vector<OpFamily> attention_ops() { return {{"attention", check_attention}}; }

}  // namespace sherd::test
