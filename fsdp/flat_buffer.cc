#include "fsdp/flat_buffer.h"

#include "kernels/algebra.h"

namespace sherd {
namespace {

/// In elements, for the narrowest dtype.
constexpr int64_t kAlignment = Allocator::kAlignment / size_of(bf16);

/// The part of `wanted` that is in a tensor which holds the elements `held`.
Tensor overlap(const Tensor& tensor, Range held, Range wanted) {
  const Range both = held.overlap(wanted);
  return tensor.slice(0, both.empty() ? Range() : both.shifted(-held.begin));
}

}  // namespace

FlatBuffer::FlatBuffer(Rank& rank, CollectiveCounts& counts, std::string name,
                       const std::vector<Parameter>& parameters, const Options& options)
    : communicator_(rank.communicator()),
      counts_(counts),
      seed_(rank.seed()),
      name_(std::move(name)),
      options_(options),
      shards_{options.shards},
      replicas_{rank.world_size() / options.shards, options.shards} {
  for (const Parameter& parameter : parameters) {
    slots_.push_back({parameter, {size_, size_ + parameter.shape().numel()}});
    size_ = round_up(slots_.back().elements.end, kAlignment);
  }
  size_ = round_up(size_, kAlignment * rank.world_size());
  kept_ = shard_of(shards_.index_of(rank.index()));
  const MemoryLabel label(MemoryUse::shards);
  master_ = kernels::zeros({kept_.size()}, options.stored, options.place);
  for (int slot = 0; slot < std::ssize(slots_); ++slot)
    initialise(slot, slots_[slot].parameter.initializer());
}

Tensor FlatBuffer::part(const Tensor& shard, int slot) const {
  return overlap(shard, kept_, slots_[slot].elements);
}

Range FlatBuffer::kept_of(int slot) const {
  const Range elements = slots_[slot].elements, mine = elements.overlap(kept_);
  return mine.empty() ? Range() : mine.shifted(-elements.begin);
}

void FlatBuffer::initialise(int slot, const Initializer& initializer) {
  const std::string& name = slots_[slot].parameter.name();
  require(initializer != nullptr, "parameter {} has no initialiser", name);
  const Shape& shape = slots_[slot].parameter.shape();
  const int64_t given = init::count_of(initializer).value_or(shape.numel());
  require(given == shape.numel(), "init::values: {} has shape {}, so it needs {} values, not {}", name, shape,
          shape.numel(), given);
  const Range mine = kept_of(slot);
  if (mine.empty()) return;
  const Tensor stored = part(master_, slot);
  const Tensor values = stored.dtype() == fp32 ? stored : Tensor::empty(stored.shape(), fp32);
  initializer(values, mine.begin, derive_key(seed_, name));
  if (stored.dtype() != fp32) kernels::deposit(values, {stored});
}

Tensor FlatBuffer::collect(const Tensor& shard, int slot, Range elements) const {
  const Range wanted = elements.shifted(slots_[slot].elements.begin);
  const Tensor result = Tensor::empty({wanted.size()}, fp32);
  kernels::deposit(overlap(shard, kept_, wanted), {overlap(result, wanted, kept_)});
  for (int owner = 0; owner < shards_.size && shards_.size > 1; ++owner) {
    if (const Tensor piece = overlap(result, wanted, shard_of(owner)); piece.numel() > 0) {
      communicator_.broadcast(slots_[slot].parameter.name(), piece, owner, shards_);
    }
  }
  return result;
}

Tensor FlatBuffer::all_gather(const Tensor& block, DType dtype, Groups groups,
                              const std::string& label) const {
  if (groups.size == 1) return kernels::dense(block, dtype);
  const Tensor whole = Tensor::empty({block.numel() * groups.size}, dtype);
  kernels::deposit(
      block,
      {whole.slice(0, Range{0, whole.numel()}.part(groups.index_of(communicator_.rank()), groups.size))});
  communicator_.all_gather(label, whole, groups);
  ++counts_.all_gathers;
  return whole;
}

void FlatBuffer::gather() {
  const MemoryLabel label(MemoryUse::gathered_weights);
  gathered_ = all_gather(master_, options_.compute, shards_, name_);
}

Tensor FlatBuffer::weights(int slot) const {
  return gathered_.slice(0, slots_[slot].elements).view(slots_[slot].parameter.shape());
}

Tensor FlatBuffer::get_local_copy() const {
  return shards_.size == 1 && gathered_.storage() != master_.storage() ? gathered_ : Tensor();
}

kernels::Destination FlatBuffer::gradient_destination(int slot, float loss_scale) {
  const MemoryLabel label(MemoryUse::gradients);
  if (!full_gradient_ && reduced_ && reduction_is_identity(loss_scale)) {
    std::swap(full_gradient_, reduced_);  // a lone rank goes on adding to what it has
    for (Slot& each : slots_) each.is_written = true;
  }
  if (!full_gradient_) full_gradient_ = Tensor::empty({size_}, fp32);
  Slot& target = slots_[slot];
  target.is_used = true;
  return {full_gradient_.slice(0, target.elements).view(target.parameter.shape()),
          std::exchange(target.is_written, true)};
}

void FlatBuffer::zero_unwritten() {
  int64_t done = 0;
  const auto zero_up_to = [&](int64_t end) {
    if (done < end) kernels::enqueue(kernels::Fill{full_gradient_.slice(0, {done, end}), 0});
  };
  for (Slot& slot : slots_) {
    if (!std::exchange(slot.is_written, false)) continue;
    zero_up_to(slot.elements.begin);
    done = slot.elements.end;
  }
  zero_up_to(size_);
}

void FlatBuffer::reduce(float loss_scale) {
  const MemoryLabel label(MemoryUse::gradients);
  if (!full_gradient_) full_gradient_ = Tensor::empty({size_}, fp32);
  zero_unwritten();
  const Tensor full = std::exchange(full_gradient_, {});
  const bool accumulate = static_cast<bool>(reduced_);
  if (!accumulate && reduction_is_identity(loss_scale)) {
    reduced_ = full;
    return;
  }
  if (!accumulate) reduced_ = Tensor::empty({size_ / communicator_.size()}, fp32);
  if (shards_.size == 1 || replicas_.size == 1) {
    reduce_scatter(full, {reduced_, accumulate}, {}, 1 / loss_scale);
    return;
  }
  // Within each group first, so that only a shard crosses between them.
  const Tensor shard = Tensor::empty({kept_.size()}, fp32);
  reduce_scatter(full, {shard}, shards_, 1);
  reduce_scatter(shard, {reduced_, accumulate}, replicas_, 1 / loss_scale);
}

void FlatBuffer::reduce_scatter(const Tensor& whole, const kernels::Destination& block, Groups groups,
                                float scale) const {
  Tensor sent = whole;
  if (options_.reduce != fp32 && communicator_.size() > 1) {
    sent = Tensor::empty(whole.shape(), options_.reduce);
    const Tensor divisor = kernels::full({}, options_.pre_divide).expand(whole.shape());
    kernels::enqueue(kernels::Binary{kernels::BinaryOp::divide, whole, divisor, sent});
    // The step divides by the loss's weight, which takes the place of both factors.
    scale *= options_.pre_divide;
  }
  communicator_.reduce_scatter(name_, sent, block.tensor,
                               kernels::rank_order_sum(sent.dtype(), scale, block.accumulate), groups);
  ++counts_.reduce_scatters;
}

Tensor FlatBuffer::kept_gradient() const {
  const MemoryLabel label(MemoryUse::gradients);
  // Replicas reduce exactly as shards do, and only then share the blocks, so both get the same bits.
  return all_gather(reduced_, fp32, replicas_, name_ + " gradient");
}

void FlatBuffer::clear_gradient() {
  full_gradient_ = {};
  reduced_ = {};
  for (Slot& slot : slots_) slot.is_written = slot.is_used = false;
}

}  // namespace sherd
