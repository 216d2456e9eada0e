#include "autograd/ops/attention.h"

#include <cmath>

#include "autograd/checkpoint.h"
#include "autograd/ops/norm.h"
#include "autograd/ops/views.h"
#include "autograd/record.h"
#include "kernels/attention.h"

namespace sherd {
namespace {

void validate_rope(const Variable& x, const Tensor& table, int64_t heads) {
  require(x.shape().ndim() == 3, "rope: expected x of shape [batch, seq_len, width], got {}", x.shape());
  require(table.ndim() == 2 && table.dtype() == fp32 && table.size(1) % 2 == 0,
          "rope: expected an fp32 table of shape [positions, even head size], got {} {}", table.dtype(),
          table.shape());
  require(x.size(1) <= table.size(0), "rope: x.size(1)={} exceeds the table's {} positions", x.size(1),
          table.size(0));
  require(heads >= 0 && heads * table.size(1) <= x.size(2),
          "rope: heads={} of size {} do not fit x.size(2)={}", heads, table.size(1), x.size(2));
}

/// The heads `range` of a contiguous [batch, length, width], as [batch * length, heads, head_size].
Tensor view_heads(const Tensor& x, Range range, int64_t head_size) {
  return x.view({x.size(0) * x.size(1), x.size(2) / head_size, head_size}).slice(1, range);
}

/// `norm_and_rope` from separate ops, for heads that are too large for its kernel.
Variable compose_norm_and_rope(const Variable& x, const Tensor& table, const std::vector<HeadNorm>& norms,
                               double epsilon) {
  const Variable heads = reshape(x, {x.size(0), x.size(1), x.size(2) / table.size(1), table.size(1)});
  std::vector<Variable> parts;
  int64_t end = 0;
  for (const auto& [head_count, weight] : norms) {
    parts.push_back(rms_norm(slice(heads, 2, {end, end + head_count}), weight, epsilon));
    end += head_count;
  }
  parts.push_back(slice(heads, 2, {end, heads.size(2)}));
  return rope(reshape(concatenate(parts, 2), x.shape()), table, end);
}

}  // namespace

Variable attention(const Variable& qkv, const AttentionOptions& options) {
  const int64_t heads = options.heads, kv_heads = options.kv_heads == 0 ? heads : options.kv_heads;
  require(heads > 0 && kv_heads > 0 && heads % kv_heads == 0,
          "attention: {} query heads cannot share {} key-value heads", heads, kv_heads);
  require(qkv.shape().ndim() == 3 && qkv.size(2) > 0 && qkv.size(2) % (heads + 2 * kv_heads) == 0,
          "attention: {} is not [batch, length, {} heads]", qkv.shape(), heads + 2 * kv_heads);
  const int64_t head_size = qkv.size(2) / (heads + 2 * kv_heads);
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(head_size)));
  require(scale > 0, "attention: the scale must be positive, not {}", scale);
  const kernels::AttentionSpec spec{heads,          kv_heads,
                                    head_size,      static_cast<float>(scale),
                                    options.causal, kernels::draw_dropout_mask(options.dropout)};

  // A checkpoint keeps both results: they are a small part of a block's memory, and a large part of its time.
  const Tensor log_sum_exp =
      kept_for_speed({qkv}, [&] { return Tensor::empty(qkv.shape().with(2, heads), fp32); });
  const Tensor output = kept_for_speed({qkv}, [&] {
    const Tensor mixed = Tensor::empty(qkv.shape().with(2, heads * head_size), qkv.dtype());
    kernels::enqueue(kernels::Attention{spec, kernels::dense(qkv.tensor()), mixed, log_sum_exp});
    return mixed;
  });
  return record("attention", output, {qkv}, [=, saved = qkv.saved()](Gradients& g) {
    const Tensor input = kernels::dense(saved.tensor()), d_qkv = Tensor::empty_like(input);
    kernels::enqueue(kernels::AttentionBackward{spec, input, output, log_sum_exp, g.of_output(), d_qkv});
    g.add(0, d_qkv);
  });
}

// Frequencies and angles are rounded to fp32 where Transformers rounds them, since models were trained so.

std::vector<float> rope_frequencies(int64_t head_size, double theta) {
  require(head_size > 0 && head_size % 2 == 0, "rope: a head of {} elements cannot be split into pairs",
          head_size);
  std::vector<float> frequencies(head_size / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] =
        1 / std::pow(static_cast<float>(theta), static_cast<float>(2 * pair) / static_cast<float>(head_size));
  }
  return frequencies;
}

Tensor rope_table(const std::vector<float>& frequencies, int64_t length) {
  const int64_t pairs = std::ssize(frequencies);
  std::vector<float> table(length * 2 * pairs);
  for (int64_t position = 0; position < length; ++position) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(position) * frequencies[pair];
      table[position * 2 * pairs + pair] = std::cos(angle);
      table[position * 2 * pairs + pairs + pair] = std::sin(angle);
    }
  }
  return Tensor::from(table, {length, 2 * pairs});
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): only a copy tells a temporary from a named variable
Variable rope(Variable x, const Tensor& table, int64_t heads) {
  validate_rope(x, table, heads);
  const auto rotate = [heads, angles = kernels::dense(table)](bool in_place, const Tensor& input,
                                                              bool inverse) {
    const Tensor output = in_place ? input : Tensor::empty_like(input);
    kernels::enqueue(kernels::Rope{kernels::dense(input), output, angles, heads, inverse});
    return output;
  };
  const bool in_place = x.can_overwrite();
  return record("rope", rotate(in_place, x.tensor(), false), {x}, [rotate](Gradients& g) {
    g.add(0, rotate(g.of_output().can_overwrite(), g.of_output(), true));
  });
}

Variable norm_and_rope(Variable x, const Tensor& table, const std::vector<HeadNorm>& norms, double epsilon) {
  int64_t total_head_count = 0;
  for (const HeadNorm& norm : norms) total_head_count += norm.head_count;
  validate_rope(x, table, total_head_count);
  const int64_t head_size = table.size(1);
  require(head_size > 0 && x.size(2) % head_size == 0,
          "norm_and_rope: x.size(2)={} is not a multiple of the head size, {}", x.size(2), head_size);
  for (const auto& [head_count, weight] : norms) {
    require(head_count >= 0 && weight.shape() == Shape{head_size},
            "norm_and_rope: expected head_count >= 0 and a weight of shape [{}], got {} and {}", head_size,
            head_count, weight.shape());
  }
  if (head_size > kernels::NormRope::kMaxHeadSize) return compose_norm_and_rope(x, table, norms, epsilon);

  const Tensor output = x.can_overwrite() ? x.tensor() : kernels::copy(x.tensor(), x.dtype());
  std::vector<Variable> inputs{std::move(x)};
  for (const HeadNorm& norm : norms) inputs.push_back(norm.weight);
  struct Saved {
    Range range;
    Tensor heads;
    Value weight;
  };
  std::vector<Saved> saved;
  const Tensor angles = kernels::dense(table.slice(0, {0, output.size(1)}));
  for (int64_t end = 0; const auto& [head_count, weight] : norms) {
    const Range range = Range{0, head_count}.shifted(std::exchange(end, end + head_count));
    const Tensor heads = view_heads(output, range, head_size);
    saved.push_back({range, will_record(inputs) ? Tensor::empty_like(heads) : Tensor(), weight.saved()});
    kernels::enqueue(kernels::NormRope{heads, kernels::dense(weight.tensor()), angles, saved.back().heads,
                                       static_cast<float>(epsilon)});
  }
  return record("norm_and_rope", output, inputs, [=](Gradients& g) {
    const Tensor d_x =
        g.of_output().can_overwrite() ? g.of_output() : kernels::copy(g.of_output(), g.of_output().dtype());
    for (int input = 1; const auto& [range, heads, weight] : saved) {
      kernels::enqueue(kernels::NormRopeBackward{view_heads(d_x, range, head_size),
                                                 kernels::dense(weight.tensor()), angles, heads,
                                                 g.destination(input++), static_cast<float>(epsilon)});
    }
    g.add(0, d_x);
  });
}

}  // namespace sherd
