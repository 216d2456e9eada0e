#include "autograd/ops/output_head.h"

#include "autograd/ops/arithmetic.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/losses.h"
#include "autograd/ops/reductions.h"
#include "autograd/record.h"
#include "kernels/matmul.h"

namespace sherd {
namespace {

/// Each chunk reads the weight three times and rewrites its gradient, so chunks should not be small. On a GPU
/// they grow with the batch, whose other activations then take far more memory, and are complete tiles of a
/// matmul.
std::vector<Range> split_rows(int64_t row_count, int64_t row_bytes) {
  const bool is_gpu = Rank::current().gpu() != nullptr;
  const int64_t tile = is_gpu ? 128 : 1;
  const int64_t max_rows =
      is_gpu ? std::clamp<int64_t>(std::max((int64_t{512} << 20) / row_bytes, row_count / 4), 1024, 8192)
             : std::clamp<int64_t>((int64_t{128} << 20) / row_bytes, 128, 1024);
  std::vector<Range> chunks;
  for_each_piece({0, ceil_div(row_count, tile)}, ceil_div(max_rows, tile), [&](Range tiles) {
    chunks.push_back({tiles.begin * tile, std::min(tiles.end * tile, row_count)});
  });
  return chunks;
}

struct Head {
  Head(const Variable& input, const Variable& table, const Tensor& labels)
      : hidden(input.saved()), weight(table.saved()), targets(as_indices("linear_cross_entropy", labels)) {
    require(table.shape().ndim() == 2 && input.size(-1) == table.size(1) &&
                input.shape().without(-1) == labels.shape(),
            "linear_cross_entropy: an input of {}, a weight of {} and targets of {} do not fit",
            input.shape(), table.shape(), labels.shape());
  }

  /// Returns each target's loss. Given their gradient, also writes those of the hidden state and the weight.
  Tensor run(const Tensor& d_losses = {}, const kernels::Destination& d_hidden = {},
             kernels::Destination d_weight = {}) const {
    const Tensor rows = kernels::dense(hidden.tensor()).as_rows(), table = kernels::dense(weight.tensor());
    const int64_t count = rows.size(0), classes = table.size(0);
    const int64_t stride = round_up(std::max<int64_t>(classes, 1), 64);
    const Tensor losses = Tensor::empty({count}, fp32);
    if (count == 0 && d_weight && !d_weight.accumulate) kernels::enqueue(kernels::Fill{d_weight.tensor, 0});

    for (const Range chunk : split_rows(count, stride * size_of(table.dtype()))) {
      const Tensor input = rows.slice(0, chunk);
      const Tensor logits = Tensor::empty({chunk.size(), stride}, table.dtype()).slice(1, {0, classes});
      kernels::enqueue(kernels::Matmul{input, table.transpose(), {}, {logits}});
      kernels::CrossEntropy cross_entropy{logits, targets.slice(0, chunk), losses.slice(0, chunk)};
      if (d_losses) {
        cross_entropy.d_losses = d_losses.slice(0, chunk);
        cross_entropy.d_logits = logits;
      }
      kernels::enqueue(cross_entropy);
      if (d_hidden) {
        kernels::enqueue(kernels::Matmul{
            logits, table, {}, {d_hidden.tensor.as_rows().slice(0, chunk), d_hidden.accumulate}});
      }
      if (d_weight) kernels::enqueue(kernels::Matmul{logits.transpose(), input, {}, d_weight});
      d_weight.accumulate = true;
    }
    return losses;
  }

  Tensor differentiate(Gradients& g, const Tensor& d_losses) const {
    const kernels::Destination d_hidden = g.destination(0);
    return run(d_losses, d_hidden, g.fp32_destination(1));
  }

  Value hidden, weight;
  Tensor targets;
};

}  // namespace

Loss linear_cross_entropy(const Variable& hidden, const Variable& weight, const Tensor& targets) {
  // A checkpoint would throw away the function that is to fill in the value.
  if (!will_record({hidden, weight}) || Tape::current().checkpoint != nullptr) {
    return Loss(Loss::Term{sum(linear_target_losses(hidden, weight, targets)), count_targets(targets)});
  }
  const Variable input = cast(hidden, weight.dtype());
  const Tensor total = Tensor::empty({}, fp32);
  const auto backward = [total, head = Head(input, weight, targets)](Gradients& g) {
    kernels::deposit(kernels::sum_all(head.differentiate(g, g.of_output().expand(head.targets.shape()))),
                     {total});
  };
  return Loss(Loss::Term{.sum = record("linear_cross_entropy", total, {input, weight}, backward),
                         .weight = count_targets(targets),
                         .is_deferred = true});
}

Variable linear_target_losses(const Variable& hidden, const Variable& weight, const Tensor& targets) {
  const Variable input = cast(hidden, weight.dtype());
  const Head head(input, weight, targets);
  return record("linear_target_losses", head.run().view(targets.shape()), {input, weight},
                [head](Gradients& g) { head.differentiate(g, g.of_output().view(head.targets.shape())); });
}

}  // namespace sherd
