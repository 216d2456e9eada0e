#include "runtime/stream.h"

#include <omp.h>

#include "runtime/storage.h"

namespace sherd {

Stream::Stream(int threads, std::optional<Delays> delays) {
  if (delays) {
    queue_ = make_delayed_queue(threads, *delays);
  } else {
    omp_set_num_threads(threads);
  }
}

Stream::Stream(const std::shared_ptr<Gpu>& gpu, Gpu::Lane lane)
    : gpu_queue_(&gpu->queue(lane)), queue_(gpu, gpu_queue_) {}

void Stream::defer(const Access& access, std::function<void()> work) {
  const auto for_each_storage = [this](const std::vector<Tensor>& tensors, const auto& visit) {
    for (const Tensor& tensor : tensors) {
      if (!tensor) continue;
      require((tensor.storage()->allocator->gpu() == nullptr) == (gpu_queue_ == nullptr),
              "a tensor of shape {} belongs to a rank on another kind of device", tensor.shape());
      visit(*tensor.storage());
    }
  };

  std::vector<Event> after;
  for_each_storage(access.reads, [&](const Storage& storage) { after.push_back(storage.last_write); });
  for_each_storage(access.writes, [&](const Storage& storage) {
    after.push_back(storage.last_write);
    after.insert(after.end(), storage.reads.begin(), storage.reads.end());
  });
  queue_->push(std::move(after), std::move(work));

  const Event done = record();
  for_each_storage(access.reads, [&](Storage& storage) {
    std::erase_if(storage.reads, [&](const Event& read) { return read.timeline == done.timeline; });
    storage.reads.push_back(done);
  });
  for_each_storage(access.writes, [&](Storage& storage) {
    storage.last_write = done;
    storage.reads.clear();
  });
}

}  // namespace sherd
