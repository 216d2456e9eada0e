#include "runtime/communicator.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/printable.h"
#include "runtime/random.h"
#include "runtime/rank_lists.h"
#include "runtime/shapes_only.h"

namespace sherd {
namespace {

constexpr std::string_view kFailed = "failed";

/// Text of a fixed size, cut if need be, that travels as bytes.
template <size_t Size>
struct FixedText {
  FixedText() = default;
  explicit FixedText(std::string_view text) { text.copy(characters.data(), Size - 1); }
  std::string_view view() const { return characters.data(); }
  bool operator==(const FixedText&) const = default;

  std::array<char, Size> characters{};
};

struct ErrorReport {
  bool is_input_error = false;
  FixedText<4095> message{"unknown error"};
};

ErrorReport report_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    return {dynamic_cast<const InputError*>(&thrown) != nullptr, FixedText<4095>(message_of(thrown))};
  } catch (...) {
    return {};
  }
}

template <class T>
Offer offer_of(const T& value, int source = Offer::kEveryRank) {
  return {.data = reinterpret_cast<const std::byte*>(&value), .bytes = sizeof value, .source = source};
}

/// Receives each rank's part at `all + rank * block_bytes`. With a queue, all of it is on GPUs.
auto copy_each_into(void* all, int64_t block_bytes, GpuQueue* queue = nullptr) {
  return [=](Parts parts, int64_t offset, int64_t bytes) {
    std::byte* place = static_cast<std::byte*>(all) + offset;
    for (const std::byte* part : parts) {
      if (part != place && queue) queue->copy(place, part, bytes);
      if (part != place && !queue) std::memcpy(place, part, bytes);
      place += block_bytes;
    }
    if (queue) queue->finish();
  };
}

auto copy_one_into(void* place, int source, GpuQueue* queue = nullptr) {
  return [=](Parts parts, int64_t offset, int64_t bytes) {
    copy_each_into(place, 0, queue)(parts.subspan(source, 1), offset, bytes);
  };
}

}  // namespace

struct Communicator::Tag {
  Tag() = default;
  Tag(uint64_t at_step, std::string_view name, std::string_view subject, int64_t size)
      : step(at_step), bytes(size), label_hash(derive_key(0, subject)), operation(name), label(subject) {}

  std::string describe() const {
    const std::string among =
        groups.size > 0 ? fmt::format(" in groups of {}, {} apart", groups.size, groups.spacing) : "";
    // Labels may differ only where they were cut.
    const std::string rest =
        derive_key(0, label.view()) == label_hash ? "" : fmt::format("... (hash {:016x})", label_hash);
    return fmt::format("step {}, {} of \"{}{}\" ({} bytes){}", step, operation.view(), label.view(), rest,
                       bytes, among);
  }
  bool operator==(const Tag&) const = default;

  uint64_t step = 0;
  int64_t bytes = 0;
  uint64_t label_hash = 0;
  Groups groups;
  FixedText<24> operation;
  FixedText<72> label;
};

Communicator::Communicator(std::unique_ptr<Transport> transport, Trace& trace, double timeout_seconds,
                           int threads, std::optional<Delays> delays)
    : transport_(std::move(transport)),
      trace_(trace),
      timeout_seconds_(timeout_seconds),
      stream_(threads, delays) {}

void Communicator::move_to(const std::shared_ptr<Gpu>& gpu) {
  stream_ = Stream(gpu, Gpu::Lane::gather);
  reductions_.emplace(gpu, Gpu::Lane::reduce);
  if (size() == 1) return;
  link_ = gpu->connect(rank(), timeout_seconds_, [this](const std::vector<std::byte>& mine) {
    return gather_values("connecting the GPUs", mine);
  });
}

void Communicator::move_to_shapes() { stream_ = Stream(make_idle_queue()); }

void Communicator::synchronize() const {
  stream_.synchronize();
  if (reductions_) reductions_->synchronize();
}

void Communicator::all_gather(std::string_view label, const Tensor& whole, Groups groups) {
  groups = resolve(groups);
  require(whole.is_contiguous() && whole.numel() % groups.size == 0,
          "all_gather: shape {} is not {} equal contiguous blocks", whole.shape(), groups.size);
  const int64_t block_bytes = whole.bytes() / groups.size;
  const Offer offer{
      .data = whole.data() + groups.index_of(rank()) * block_bytes, .bytes = block_bytes, .groups = groups};
  enqueue(stream_, {step_, "all-gather", label, whole.bytes()}, groups, {.writes = {whole}},
          [=, this, queue = stream_.gpu_queue()](const Tag& tag) {
            if (groups.size == 1) return;
            if (link_) {
              link_->all_gather(*queue, groups, whole);
            } else {
              exchange_after(queue, tag, offer, copy_each_into(whole.data(), block_bytes, queue));
            }
          });
}

void Communicator::reduce_scatter(std::string_view label, const Tensor& whole, const Tensor& block,
                                  Summer summer, Groups groups) {
  groups = resolve(groups);
  require(whole.is_contiguous() && block.is_contiguous() && whole.numel() == block.numel() * groups.size,
          "reduce_scatter: {} is not {} contiguous blocks of {}", whole.shape(), groups.size, block.shape());
  const int64_t element = size_of(whole.dtype()), block_bytes = block.numel() * element;
  const Tag reduction(step_, "reduce-scatter", label, whole.bytes());
  const Offer offer{.data = whole.data(), .bytes = block_bytes, .stride = block_bytes, .groups = groups};
  if (reductions_) {
    reduce_on_gpu(reduction, offer, whole.view({groups.size, block.numel()}), block, summer);
    return;
  }
  enqueue(stream_, reduction, groups, {.reads = {whole}, .writes = {block}},
          [=, this, sum = std::move(summer.on_cpu)](const Tag& tag) {
            exchange(tag, offer, [&](Parts parts, int64_t offset, int64_t bytes) {
              sum(parts, block.data() + offset / element * size_of(block.dtype()), bytes / element);
            });
          });
}

void Communicator::reduce_on_gpu(const Tag& reduction, const Offer& offer, const Tensor& whole,
                                 const Tensor& block, const Summer& summer) {
  const Groups groups = offer.groups;
  const int64_t index = groups.index_of(rank());
  const bool copies = !link_ && groups.size > 1;
  const Tensor parts = copies ? Tensor::empty_like(whole) : whole.slice(0, {index, index + 1});
  enqueue(reductions_.value(), reduction, groups, {.writes = {whole, parts, block}}, [&](const Tag& tag) {
    GpuQueue& queue = *reductions_->gpu_queue();
    if (copies) {
      exchange_after(&queue, tag, offer, copy_each_into(parts.data(), offer.bytes, &queue));
    } else if (groups.size > 1) {
      const bool is_direct = summer.is_plain && whole.dtype() == block.dtype();
      link_->reduce_scatter(queue, groups, whole, is_direct ? block : parts);
      if (is_direct) return;
    }
    summer.on_gpu(queue, parts, block);
  });
}

void Communicator::broadcast(std::string_view label, const Tensor& tensor, int source, Groups groups) {
  groups = resolve(groups);
  require(tensor.is_contiguous() && source >= 0 && source < groups.size,
          "broadcast: needs a contiguous tensor and a source below {}, not {}", groups.size, source);
  const Offer offer{.data = tensor.data(), .bytes = tensor.bytes(), .source = source, .groups = groups};
  enqueue(stream_, {step_, fmt::format("broadcast from {}", source), label, tensor.bytes()}, groups,
          {.writes = {tensor}}, [=, this, queue = stream_.gpu_queue()](const Tag& tag) {
            if (groups.size == 1) return;
            if (link_) {
              link_->broadcast(*queue, groups, tensor, source);
            } else {
              exchange_after(queue, tag, offer, copy_one_into(tensor.data(), source, queue));
            }
          });
}

Groups Communicator::resolve(Groups groups) const {
  if (groups.size == 0) return {size()};
  require(groups.size > 0 && groups.spacing > 0 && size() % (groups.size * groups.spacing) == 0,
          "{} ranks cannot form groups of {} that are {} apart", size(), groups.size, groups.spacing);
  return groups;
}

std::vector<double> Communicator::sum_values(std::string_view label, const std::vector<double>& values) {
  const std::vector<double> all = gather_values(label, values);
  std::vector<double> sums(values.size());
  for (size_t i = 0; i < all.size(); ++i) sums[i % sums.size()] += all[i];
  return sums;
}

void Communicator::enqueue(Stream& stream, Tag tag, Groups groups, const Access& access,
                           std::function<void(const Tag&)> move) {
  if (groups.size < size()) tag.groups = groups;
  traffic_.collectives += groups.size > 1 ? 1 : 0;
  const int64_t received = tag.bytes / groups.size * (groups.size - 1);
  traffic_.bytes += received;
  if (groups.size < size() && groups.spacing == 1) traffic_.bytes_in_groups += received;
  stream.enqueue([&] { return access; },
                 [this, tag, held = access, move_data = std::move(move), queue = stream.gpu_queue()] {
                   const Trace::Span span(trace_, Trace::Kind::collective, [&] {
                     return Trace::Description{std::string(tag.operation.view()),
                                               std::string(tag.label.view())};
                   });
                   agree(tag);
                   span.time_on_device(queue, [&] { move_data(tag); });
                 });
}

void Communicator::exchange_after(GpuQueue* queue, const Tag& tag, const Offer& offer,
                                  const Receiver& receive) {
  if (queue) queue->finish();  // other ranks are about to read what it writes
  exchange(tag, offer, receive);
}

void Communicator::gather_bytes(std::string_view label, std::span<const std::byte> mine, std::byte* all) {
  // The transport takes one thing at a time. A GPU's collectives are done with it once they are launched.
  if (!stream_.gpu_queue()) stream_.synchronize();
  const Tag tag(step_, mine.empty() ? "barrier" : "gather", label, std::ssize(mine));
  agree(tag);
  exchange(tag, {.data = mine.data(), .bytes = tag.bytes}, copy_each_into(all, tag.bytes));
}

std::exception_ptr Communicator::abandon(const std::exception_ptr& error) {
  // Ending the link ends collectives that are stuck, for which freeing the GPU's memory would wait.
  const std::unique_ptr<GpuLink> ended = std::move(link_);
  if (has_failed()) return failure_;
  try {
    agree({step_, kFailed, "", 0}, error);
  } catch (const TimeoutError&) {
    // Not all came to hear it, but the cause says more than the wait.
    failure_ = std::make_exception_ptr(
        TimeoutError(fmt::format("rank {}: {}", rank(), report_of(error).message.view())));
  } catch (...) {
    failure_ = std::current_exception();
  }
  return failure_;
}

bool Communicator::has_failed() const {
  if (!stream_.gpu_queue()) stream_.drain();  // a GPU's collectives agree before they are launched
  return failure_ != nullptr;
}

void Communicator::agree(const Tag& tag, const std::exception_ptr& own_error) {
  if (failure_) std::rethrow_exception(failure_);
  const Trace::Span span(trace_, Trace::Kind::wait, [&] {
    return Trace::Description{"waiting for other ranks", std::string(tag.label.view())};
  });
  std::vector<Tag> tags(size());
  exchange(tag, offer_of(tag), copy_each_into(tags.data(), sizeof tag));

  const auto failed = std::ranges::find(tags, kFailed, [](const Tag& t) { return t.operation.view(); });
  if (failed != tags.end()) {
    failure_ = share_error(tag, static_cast<int>(failed - tags.begin()), own_error);
  } else if (std::ranges::count(tags, tag) != size()) {
    std::vector<std::string> doings(tags.size());
    std::ranges::transform(tags, doings.begin(), &Tag::describe);
    failure_ = std::make_exception_ptr(Error("ranks disagree on what to do next:" + table_by_rank(doings)));
  }
  if (failure_) std::rethrow_exception(failure_);
}

std::exception_ptr Communicator::share_error(const Tag& tag, int source,
                                             const std::exception_ptr& own_error) {
  ErrorReport report = source == rank() ? report_of(own_error) : ErrorReport();
  exchange(tag, offer_of(report, source), copy_one_into(&report, source));
  if (source == rank()) return own_error;
  if (report.is_input_error) return std::make_exception_ptr(InputError(std::string(report.message.view())));
  return std::make_exception_ptr(Error(fmt::format("rank {}: {}", source, report.message.view())));
}

void Communicator::exchange(const Tag& tag, const Offer& offer, const Receiver& receive) {
  const int64_t capacity = transport_->capacity(offer.stride);
  for (int64_t offset = 0; offset < offer.bytes; offset += capacity) {
    Offer piece = offer;
    piece.groups = resolve(offer.groups);
    piece.data += offset;
    piece.bytes = std::min(capacity, offer.bytes - offset);
    if (!transport_->exchange(piece, timeout_seconds_,
                              [&](Parts parts) { receive(parts, offset, piece.bytes); })) {
      failure_ = std::make_exception_ptr(explain_timeout(tag));
      std::rethrow_exception(failure_);
    }
  }
}

TimeoutError Communicator::explain_timeout(const Tag& tag) const {
  const std::vector<int> absent = transport_->find_absent();
  const std::string wait =
      fmt::format("gave up waiting after --timeout {} s, in {}", timeout_seconds_, tag.describe());
  if (absent.empty()) {
    return TimeoutError(fmt::format("a rank or the network was too slow: rank {} {}", rank(), wait), true);
  }
  const bool is_first_present = std::ranges::lower_bound(absent, rank()) - absent.begin() == rank();
  return TimeoutError(fmt::format("{} stalled or died: the others {}", describe_ranks(absent), wait),
                      !is_first_present);
}

}  // namespace sherd
