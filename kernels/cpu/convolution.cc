#include "kernels/convolution.h"

#include <map>
#include <string_view>
#include <unordered_map>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/patches.h"

namespace sherd::kernels {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

enum class Pass : uint8_t { forward, backward_input, backward_weight };

struct Problem {
  Pass pass;
  ConvolutionSpec spec;
  Shape input, weight, output;
  DType dtype;
};

Layout image_layout(const Shape& shape, DType dtype) {
  return {{shape[0], shape[3], shape[1], shape[2]}, onednn_type(dtype), Tag::nhwc};
}

/// As the parameter has it, or as oneDNN prefers.
Layout weight_layout(const Problem& problem, DType dtype, bool is_plain) {
  const Shape& shape = problem.weight;
  const int64_t groups = problem.spec.groups;
  if (groups == 1) return {{shape.begin(), shape.end()}, onednn_type(dtype), is_plain ? Tag::oihw : Tag::any};
  return {{groups, shape[0] / groups, shape[1], shape[2], shape[3]},
          onednn_type(dtype),
          is_plain ? Tag::goihw : Tag::any};
}

/// Empty if oneDNN has nothing for this dtype.
dnnl::primitive_desc describe(const Problem& problem, DType dtype) {
  constexpr dnnl::algorithm kDirect = dnnl::algorithm::convolution_direct;
  const Layout input = image_layout(problem.input, dtype), output = image_layout(problem.output, dtype);
  const Layout weight = weight_layout(problem, dtype, false);
  const dnnl::memory::dims strides(2, problem.spec.stride), padding(2, problem.spec.padding);
  const dnnl::primitive_attr plain = attributes_for(/*accumulate=*/false);
  dnnl::convolution_forward::primitive_desc forward(onednn_engine(), dnnl::prop_kind::forward_training,
                                                    kDirect, input, weight, output, strides, padding, padding,
                                                    plain, true);
  if (problem.pass == Pass::forward || !forward) return forward;
  if (problem.pass == Pass::backward_input) {
    return dnnl::convolution_backward_data::primitive_desc(onednn_engine(), kDirect, input, weight, output,
                                                           strides, padding, padding, forward, plain, true);
  }
  return dnnl::convolution_backward_weights::primitive_desc(onednn_engine(), kDirect, input,
                                                            weight_layout(problem, fp32, false), output,
                                                            strides, padding, padding, forward, plain, true);
}

/// oneDNN's kernels go along a row of the image, and so are slow on short ones. Its 16-bit weight gradient
/// also is with a stride.
bool suits_patches(const Problem& problem) {
  if (problem.spec.groups > 1) return false;
  const int64_t width = problem.output[2];
  if (problem.pass != Pass::backward_weight || problem.dtype == fp32) return width <= 4;
  return width <= 8 || (problem.spec.stride > 1 && problem.weight[1] >= 16);
}

/// oneDNN 3.13's 16-bit weight gradient reads unset memory if the image is narrower than the stride.
bool suits_own_dtype(const Problem& problem) {
  return has_native_gemm(problem.dtype) &&
         (problem.pass != Pass::backward_weight || problem.input[2] >= problem.spec.stride);
}

/// A primitive, in the tensors' own dtype if this CPU is fast at that, and otherwise in fp32.
struct Plan {
  explicit Plan(const Problem& problem) : dtype(suits_own_dtype(problem) ? problem.dtype : fp32) {
    dnnl::primitive_desc found = describe(problem, dtype);
    if (dtype != fp32 && (!found || std::string_view(found.impl_info_str()).starts_with("ref"))) {
      dtype = fp32;
      found = describe(problem, dtype);
    }
    require(static_cast<bool>(found), "oneDNN cannot convolve {} with {}", problem.input, problem.weight);
    primitive = dnnl::primitive(found);
    working_memory = found.scratchpad_desc();
    weight = problem.pass == Pass::backward_weight ? found.diff_weights_desc(0) : found.weights_desc(0);
  }

  DType dtype;
  dnnl::primitive primitive;
  Layout weight, working_memory;
};

const Plan& plan_for(const Problem& problem) {
  constexpr size_t kCacheLimit = 1024;
  thread_local std::map<std::vector<int64_t>, Plan> cache;
  if (cache.size() > kCacheLimit) cache.clear();
  std::vector<int64_t> key{static_cast<int64_t>(problem.pass), static_cast<int64_t>(problem.dtype),
                           problem.spec.stride, problem.spec.padding, thread_count()};
  for (const Shape& shape : {problem.input, problem.weight})
    key.insert(key.end(), shape.begin(), shape.end());
  return cache.try_emplace(std::move(key), problem).first->second;
}

/// A tensor as oneDNN's memory, through a copy if its dtype is not the plan's.
class Operand {
 public:
  Operand(const Tensor& tensor, DType dtype, const Layout& layout)
      : tensor_(tensor),
        copy_(tensor.dtype() == dtype ? 0 : tensor.numel(), dtype),
        memory_(layout, onednn_engine(), tensor.dtype() == dtype ? tensor.data() : copy_.data) {}
  Operand(const Tensor& image, DType dtype) : Operand(image, dtype, image_layout(image.shape(), dtype)) {}

  const dnnl::memory& memory() const { return memory_; }
  const dnnl::memory& load() const {
    transfer(tensor_, copy_);
    return memory_;
  }
  void store() const { transfer(copy_, tensor_); }

 private:
  void transfer(Elements from, Elements to) const {
    if (from.dtype == to.dtype) return;
    parallel_for(tensor_.numel(), 1,
                 [&](Range part) { convert(from + part.begin, to + part.begin, part.size()); });
  }

  const Tensor& tensor_;
  Scratch copy_;
  dnnl::memory memory_;
};

/// Room for weights in another layout.
struct Packed {
  explicit Packed(const Layout& layout)
      : room(static_cast<int64_t>(layout.get_size()), uint8), memory(layout, onednn_engine(), room.data) {}

  Scratch room;
  dnnl::memory memory;
};

dnnl::memory plain_memory(const Problem& problem, const Tensor& weight) {
  return {weight_layout(problem, weight.dtype(), true), onednn_engine(), weight.data()};
}

/// Weights with their channels last, and the products that use them.
struct Filters : Packed {
  Filters(const Problem& problem, DType dtype)
      : Packed({{problem.weight.begin(), problem.weight.end()}, onednn_type(dtype), Tag::ohwi}),
        elements(room.data, dtype),
        patches(problem.spec, problem.input, problem.weight, problem.output) {}

  Elements elements;
  Patches patches;
};

/// Forward and the input's gradient both turn one image into another with the weights.
void convolve(const Problem& problem, const Tensor& weight, std::pair<int, const Tensor&> from,
              std::pair<int, const Tensor&> to) {
  if (to.second.numel() == 0) return;
  if (suits_patches(problem)) {
    const Filters filters(problem, weight.dtype());
    reorder(plain_memory(problem, weight), filters.memory);
    if (problem.pass == Pass::forward) {
      filters.patches.forward(from.second, filters.elements, to.second);
    } else {
      filters.patches.backward_input(filters.elements, from.second, to.second);
    }
    return;
  }
  const Plan& plan = plan_for(problem);
  const Packed packed(plan.weight);
  reorder(Operand(weight, plan.dtype, weight_layout(problem, plan.dtype, true)).load(), packed.memory);
  const Operand source(from.second, plan.dtype), target(to.second, plan.dtype);
  execute(plan.primitive, plan.working_memory,
          {{from.first, source.load()}, {DNNL_ARG_WEIGHTS, packed.memory}, {to.first, target.memory()}});
  target.store();
}

}  // namespace

void Convolution::run_on_cpu() const {
  convolve({Pass::forward, spec, input.shape(), weight.shape(), output.shape(), input.dtype()}, weight,
           {DNNL_ARG_SRC, input}, {DNNL_ARG_DST, output});
}

void ConvolutionBackwardInput::run_on_cpu() const {
  convolve({Pass::backward_input, spec, d_input.shape(), weight.shape(), d_output.shape(), d_output.dtype()},
           weight, {DNNL_ARG_DIFF_DST, d_output}, {DNNL_ARG_DIFF_SRC, d_input});
}

void ConvolutionBackwardWeight::run_on_cpu() const {
  if (input.numel() == 0) {
    if (!d_weight.accumulate) set_zero(d_weight.tensor, d_weight.tensor.numel());
    return;
  }
  const Problem problem{Pass::backward_weight, spec,         input.shape(), d_weight.tensor.shape(),
                        d_output.shape(),      input.dtype()};
  if (suits_patches(problem)) {
    const Filters d_filters(problem, fp32);
    d_filters.patches.backward_weight(input, d_output, d_filters.elements);
    reorder(d_filters.memory, plain_memory(problem, d_weight.tensor), d_weight.accumulate);
    return;
  }
  const Plan& plan = plan_for(problem);
  const Packed packed(plan.weight);
  const Operand image(input, plan.dtype), gradient(d_output, plan.dtype);
  execute(plan.primitive, plan.working_memory,
          {{DNNL_ARG_SRC, image.load()},
           {DNNL_ARG_DIFF_DST, gradient.load()},
           {DNNL_ARG_DIFF_WEIGHTS, packed.memory}});
  reorder(packed.memory, plain_memory(problem, d_weight.tensor), d_weight.accumulate);
}

}  // namespace sherd::kernels
