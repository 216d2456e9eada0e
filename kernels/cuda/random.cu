#include "kernels/cuda/key.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/random.h"

namespace sherd::kernels {
namespace cuda {
namespace {

struct Draw {
  SHERD_FORMULA void operator()(Chunk chunk) const {
    Real x = uniform_from(key.first(), first_index + chunk.at);
    if (distribution == Distribution::normal)
      x = normal(x, uniform_from(key.second(), first_index + chunk.at));
    store(output, chunk, offset + scale * x);
  }

  Elements output;
  Distribution distribution;
  Key key;
  int64_t first_index;
  float offset, scale;
};

template <class E>
struct Drop {
  SHERD_FORMULA void operator()(Chunk chunk) const {
    store(output, chunk, load(input, chunk) * dropout_factor(uniform_from(key.first(), chunk.at), rate));
  }

  E input, output;
  Key key;
  float rate;
};

struct WriteSeed {
  SHERD_FORMULA void operator()(int64_t /*index*/) const {
    *seed_output = key.first();
    *offset_output = offset;
  }

  Key key;
  int64_t offset;
  uint64_t* seed_output;
  int64_t* offset_output;
};

}  // namespace

void write_seed(GpuQueue& queue, uint64_t key, int64_t offset, const Tensor& seed_output,
                const Tensor& offset_output) {
  for_each_index(
      queue, 1,
      WriteSeed{make_key(queue, key), offset, seed_output.data<uint64_t>(), offset_output.data<int64_t>()});
}

}  // namespace cuda

void RandomFill::run_on_cuda(GpuQueue& queue) const {
  cuda::for_each_chunk(
      queue, output.numel(),
      cuda::Draw{output, distribution, cuda::make_key(queue, key), first_index, offset, scale});
}

void Dropout::run_on_cuda(GpuQueue& queue) const {
  const cuda::Key key = cuda::make_key(queue, mask.key);
  cuda::dispatch_path(cuda::find_specialized_dtype({input, output}), [&]<class E>(E) {
    cuda::for_each_chunk(queue, input.numel(), cuda::Drop<E>{input, output, key, mask.rate});
  });
}

}  // namespace sherd::kernels
