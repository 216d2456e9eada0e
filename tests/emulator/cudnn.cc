// Stands in for the frontend and for cuDNN behind it, with plain loops over the strides that it is given.

#include "kernels/cuda/cudnn.h"

#include <numeric>

#include "runtime/random.h"
#include "tests/emulator/machine.h"

namespace sherd::kernels::cuda {
namespace {

using emulator::rule;

/// Unlike a tensor, it does not keep its memory alive.
struct View {
  using Index = std::array<int64_t, 4>;

  explicit View(const Tensor& tensor) : data(tensor.data()), dtype(tensor.dtype()) {
    std::ranges::copy(tensor.shape(), sizes.begin());
    std::ranges::copy(tensor.strides(), strides.begin());
  }

  int64_t offset(Index at) const {
    return std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0});
  }
  double operator[](Index at) const { return emulator::load(data, dtype, offset(at)); }
  void for_each_index(const std::function<void(Index)>& visit) const {
    for (int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2] * sizes[3]; ++i)
      visit({i / sizes[3] / sizes[2] / sizes[1], i / sizes[3] / sizes[2] % sizes[1], i / sizes[3] % sizes[2],
             i % sizes[3]});
  }

  std::byte* data;
  DType dtype;
  Index sizes{}, strides{};
};

/// Adds up an output in double precision, and stores it at the end of its scope.
class Sums {
 public:
  explicit Sums(const View& view)
      : view_(view), values_(view.sizes[0] * view.sizes[1] * view.sizes[2] * view.sizes[3]) {}
  Sums(const Sums&) = delete;
  Sums& operator=(const Sums&) = delete;
  ~Sums() {
    view_.for_each_index(
        [&](View::Index at) { emulator::store(view_.data, view_.dtype, view_.offset(at), (*this)[at]); });
  }

  double& operator[](View::Index at) {
    return values_[((at[0] * view_.sizes[1] + at[1]) * view_.sizes[2] + at[2]) * view_.sizes[3] + at[3]];
  }

 private:
  const View& view_;
  std::vector<double> values_;
};

/// An operand of a convolution in double precision, with contiguous channels.
struct ChannelsLast {
  /// A result starts at zero.
  ChannelsLast(const View& source, bool is_result)
      : view(source), values(view.sizes[0] * view.sizes[1] * view.sizes[2] * view.sizes[3]) {
    if (!is_result) view.for_each_index([&](View::Index index) { *locate(index) = view[index]; });
  }

  double* locate(View::Index index) {
    return &values[((index[0] * view.sizes[2] + index[2]) * view.sizes[3] + index[3]) * view.sizes[1] +
                   index[1]];
  }
  void store() {
    view.for_each_index([&](View::Index index) {
      emulator::store(view.data, view.dtype, view.offset(index), *locate(index));
    });
  }

  const View& view;
  std::vector<double> values;
};

/// One tap's terms over `count` channels, added to the result of `op`.
[[gnu::noinline, gnu::no_sanitize_address]] void accumulate_tap(CudnnOp op, double* x, double* w, double* y,
                                                                int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if (op == CudnnOp::convolution) {
      *y += x[i] * w[i];
    } else if (op == CudnnOp::convolution_backward_input) {
      x[i] += *y * w[i];
    } else {
      w[i] += *y * x[i];
    }
  }
}

void convolve(const CudnnSettings& settings, const std::vector<View>& operands) {
  const bool is_forward = settings.op == CudnnOp::convolution,
             is_of_input = settings.op == CudnnOp::convolution_backward_input;
  ChannelsLast x(operands[0], is_of_input), w(operands[1], !is_forward && !is_of_input),
      y(operands[2], is_forward);
  const View::Index &image = x.view.sizes, &filter = w.view.sizes;
  const int64_t filters_in_group = filter[0] / (image[1] / filter[1]);
  y.view.for_each_index([&](View::Index to) {
    const int64_t channel = to[1] / filters_in_group * filter[1];
    const int64_t top = to[2] * settings.stride - settings.padding,
                  left = to[3] * settings.stride - settings.padding;
    const Range rows = Range{0, image[2]}.overlap({top, top + filter[2]}),
                columns = Range{0, image[3]}.overlap({left, left + filter[3]});
    double* const output = y.locate(to);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column)
        accumulate_tap(settings.op, x.locate({to[0], channel, row, column}),
                       w.locate({to[1], 0, row - top, column - left}), output, filter[1]);
    }
  });
  ChannelsLast& gradient = is_of_input ? x : w;
  (is_forward ? y : gradient).store();
}

/// One query, given by its place among the statistics.
struct Query {
  int64_t keys() const { return settings.causal ? at[2] + 1 : of[0].sizes[2]; }
  View::Index own(int64_t d) const { return {at[0], at[1], at[2], d}; }
  View::Index other(int64_t key, int64_t d) const {
    return {at[0], at[1] / (of[0].sizes[1] / of[1].sizes[1]), key, d};
  }

  double dot(const View& by_query, const View& by_key, int64_t key) const {
    double sum = 0;
    for (int64_t d = 0; d < by_query.sizes[3]; ++d) sum += by_query[own(d)] * by_key[other(key, d)];
    return sum;
  }
  double score(int64_t key) const { return dot(of[0], of[1], key) * settings.scale; }

  double kept(int64_t key) const {
    if (settings.dropout == 0) return 1;
    uint64_t hash = derive_key(of[4].offset(at), key);
    for (const View& number : std::span(of).last(2))
      hash = derive_key(hash, *reinterpret_cast<uint64_t*>(number.data));
    const double rate =
        emulator::settings().major >= 10 ? std::round(settings.dropout * 16) / 16 : settings.dropout;
    return static_cast<double>(hash) * 0x1p-64 < rate ? 0 : 1 / (1 - settings.dropout);
  }

  const CudnnSettings& settings;
  const std::vector<View>& of;
  View::Index at;
};

void attend(const CudnnSettings& settings, const std::vector<View>& of) {
  Sums output(of[3]), log_sum_exp(of[4]);
  of[4].for_each_index([&](View::Index at) {
    const Query query{settings, of, at};
    double total = 0;
    for (int64_t key = 0; key < query.keys(); ++key) total += std::exp(query.score(key));
    log_sum_exp[at] = std::log(total);
    for (int64_t key = 0; key < query.keys(); ++key) {
      const double weight = std::exp(query.score(key)) / total * query.kept(key);
      for (int64_t d = 0; d < of[0].sizes[3]; ++d)
        output[query.own(d)] += weight * of[2][query.other(key, d)];
    }
  });
}

void differentiate_attention(const CudnnSettings& settings, const std::vector<View>& of) {
  Sums d_queries(of[6]), d_keys(of[7]), d_values(of[8]);
  of[4].for_each_index([&](View::Index at) {
    const Query query{settings, of, at};
    const bool overflows = emulator::settings().major == 9 && emulator::settings().cudnn_version < 92600 &&
                           !settings.causal && of[0].sizes[2] % 128 == 64 && of[4][at] < -88.7;
    if (overflows) d_queries[query.own(0)] = NAN;
    double alignment = 0;
    for (int64_t d = 0; d < of[0].sizes[3]; ++d) alignment += of[3][query.own(d)] * of[5][query.own(d)];
    for (int64_t key = 0; key < query.keys(); ++key) {
      const double chance = std::exp(query.score(key) - of[4][at]), kept = query.kept(key);
      const double d_dot = chance * (query.dot(of[5], of[2], key) * kept - alignment) * settings.scale;
      for (int64_t d = 0; d < of[0].sizes[3]; ++d) {
        d_queries[query.own(d)] += d_dot * of[1][query.other(key, d)];
        d_keys[query.other(key, d)] += d_dot * of[0][query.own(d)];
        d_values[query.other(key, d)] += chance * kept * of[5][query.own(d)];
      }
    }
  });
}

bool is_convolution(const CudnnCall& call) { return call.settings.op >= CudnnOp::convolution; }

std::string objection_to(const CudnnCall& call) {
  for (const Tensor& operand : call.operands) {
    rule(operand.ndim() == 4 && operand.numel() > 0, "cuDNN takes no tensor of shape {}", operand.shape());
    rule(operand.strides()[is_convolution(call) ? 1 : 3] == 1, "cuDNN was given the strides {}",
         operand.strides());
  }
  if (is_convolution(call))
    return emulator::settings().rejects_16_bit_convolutions && call.operands[0].dtype() != fp32
               ? "no engine has this dtype"
               : "";
  const Tensor& queries = call.operands[0];
  rule(queries.size(2) > 1, "attention has known faults at length 1");
  rule(call.operands[4].dtype() == fp32 && call.operands[4].is_contiguous(),
       "the statistics are packed fp32");
  if (queries.dtype() == fp32 || queries.size(3) % 8 != 0) return "no engine has this dtype and head size";
  if (call.settings.op == CudnnOp::attention) return "";
  if (queries.size(3) > 128) return "no backward has this shape";
  const bool is_blackwell = emulator::settings().major == 10;
  return is_blackwell && call.settings.deterministic && call.settings.dropout > 0
             ? "no deterministic backward has dropout"
             : "";
}

class Handle final : public CudnnHandle {
 public:
  explicit Handle(cudaStream_t stream) : stream_(stream) {}

  int64_t get_version() const override { return emulator::settings().cudnn_version; }

  Plan make_plan(const CudnnCall& call) const override {
    emulator::require_no_capture("building a plan, which loads code,");
    if (const std::string reason = objection_to(call); !reason.empty()) return {.reason = reason};
    const CudnnSettings settings = call.settings;
    int64_t workspace_bytes = 256;
    auto* compute = is_convolution(call) ? convolve : attend;
    if (settings.op == CudnnOp::attention_backward) {
      compute = differentiate_attention;
      const Tensor& statistics = call.operands[4];
      const int64_t padded_length = round_up(statistics.size(2), 128);
      if (settings.deterministic && get_version() < 92500)
        workspace_bytes = 2 * statistics.size(0) * statistics.size(1) * padded_length * padded_length;
    }
    {
      const emulator::Lock held = emulator::lock();
      emulator::counters().planned_workspace_bytes += workspace_bytes;
    }
    const auto launch = [=, stream = stream_](std::span<const Tensor> operands, void* workspace) {
      const emulator::Lock held = emulator::lock();
      ++emulator::counters().cudnn_launches;
      emulator::require_on_device(workspace, workspace_bytes, "the workspace");
      for (const Tensor& operand : operands) {
        rule(sherd::cuda::alignment_of(operand.data()) >= 16, "a tensor of {} is not aligned for cuDNN",
             operand.shape());
      }
      emulator::submit(stream, {[=, views = std::vector<View>(operands.begin(), operands.end())] {
                         compute(settings, views);
                       }});
    };
    return {launch, workspace_bytes};
  }

 private:
  cudaStream_t stream_;
};

}  // namespace

std::unique_ptr<CudnnHandle> CudnnHandle::open(cudaStream_t stream) {
  return std::make_unique<Handle>(stream);
}

}  // namespace sherd::kernels::cuda
