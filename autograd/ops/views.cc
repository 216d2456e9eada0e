#include "autograd/ops/views.h"

#include "autograd/record.h"

namespace sherd {
namespace {

/// A view of `x` that is safe to keep.
Tensor keepable(const Variable& x, const Tensor& view) {
  return x.parameter() ? kernels::copy(view, view.dtype()) : view;
}

std::vector<Variable> slices(const char* name, const Variable& x, int dim, const std::vector<Range>& ranges) {
  const Tensor whole = x.tensor();
  std::vector<Tensor> parts;
  parts.reserve(ranges.size());
  for (const Range range : ranges) parts.push_back(keepable(x, whole.slice(dim, range)));
  return record_many(name, parts, {x}, [=](Gradients& g) {
    const kernels::Destination d_x = g.destination(0);
    int64_t covered = 0;
    for (int i = 0; i < std::ssize(ranges); ++i) covered += g.of_output(i) ? ranges[i].size() : 0;
    if (!d_x.accumulate && covered < d_x.tensor.size(dim)) kernels::enqueue(kernels::Fill{d_x.tensor, 0});
    for (int i = 0; i < std::ssize(ranges); ++i) {
      if (g.of_output(i))
        kernels::deposit(g.of_output(i), {d_x.tensor.slice(dim, ranges[i]), d_x.accumulate});
    }
  });
}

std::vector<Range> consecutive(const std::vector<int64_t>& sizes) {
  std::vector<Range> ranges;
  for (const int64_t size : sizes) {
    const int64_t begin = ranges.empty() ? 0 : ranges.back().end;
    ranges.push_back({begin, begin + size});
  }
  return ranges;
}

}  // namespace

Variable reshape(const Variable& x, const Shape& shape) {
  return record("reshape", keepable(x, kernels::dense(x.tensor()).view(shape)), {x},
                [before = x.shape()](Gradients& g) { g.add(0, g.of_output().view(before)); });
}

Variable transpose(const Variable& x, int a, int b) {
  return record("transpose", keepable(x, x.tensor()).transpose(a, b), {x},
                [=](Gradients& g) { g.add(0, g.of_output().transpose(a, b)); });
}

Variable expand(const Variable& x, const Shape& shape) {
  return record("expand", keepable(x, x.tensor()).expand(shape), {x},
                [before = x.shape()](Gradients& g) { g.add(0, kernels::sum_to(g.of_output(), before)); });
}

Variable slice(const Variable& x, int dim, Range range) { return slices("slice", x, dim, {range}).front(); }

Variable select(const Variable& x, int dim, int64_t index) {
  if (index < 0) index += x.size(dim);
  return reshape(slice(x, dim, {index, index + 1}), x.shape().without(dim));
}

std::vector<Variable> split(const Variable& x, int dim, const std::vector<int64_t>& sizes) {
  const std::vector<Range> ranges = consecutive(sizes);
  require(!ranges.empty() && ranges.back().end == x.size(dim),
          "split: the sizes do not add up to dimension {} of {}", dim, x.shape());
  return slices("split", x, dim, ranges);
}

Variable concatenate(const std::vector<Variable>& parts, int dim) {
  require(!parts.empty(), "concatenate: there are no parts");
  DType dtype = parts.front().dtype();
  std::vector<int64_t> sizes;
  for (const Variable& part : parts) {
    require(part.shape().with(dim, 0) == parts.front().shape().with(dim, 0),
            "concatenate: {} and {} differ outside dimension {}", parts.front().shape(), part.shape(), dim);
    if (part.dtype() != dtype) dtype = fp32;
    sizes.push_back(part.size(dim));
  }
  const std::vector<Range> ranges = consecutive(sizes);
  const Tensor output = Tensor::empty(parts.front().shape().with(dim, ranges.back().end), dtype);
  for (size_t i = 0; i < parts.size(); ++i)
    kernels::deposit(parts[i].tensor(), {output.slice(dim, ranges[i])});
  return record("concatenate", output, parts, [=](Gradients& g) {
    for (int i = 0; i < std::ssize(ranges); ++i) g.add(i, g.of_output().slice(dim, ranges[i]));
  });
}

Variable detach(const Variable& x) { return keepable(x, x.tensor()); }

}  // namespace sherd
