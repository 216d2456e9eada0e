#pragma once

#include <string>
#include <vector>

#include "autograd/module.h"
#include "runtime/communicator.h"

namespace sherd {

/// Collectives on weights and gradients.
struct CollectiveCounts {
  int64_t all_gathers = 0;
  int64_t reduce_scatters = 0;

  CollectiveCounts operator+(const CollectiveCounts& more) const {
    return {all_gathers + more.all_gathers, reduce_scatters + more.reduce_scatters};
  }
  CollectiveCounts operator-(const CollectiveCounts& earlier) const {
    return {all_gathers - earlier.all_gathers, reduce_scatters - earlier.reduce_scatters};
  }
};

/// Parameters laid end to end, which travel in one collective. Each parameter and each rank's block start on
/// 256 bytes, so gathers land in place, and kernels write gradients straight into the buffer that is reduced.
///
/// The fp32 master weights and the reduced gradient are the truth. Gathered weights are a cache,
/// and the full gradient lives only from its first write to its reduction.
class FlatBuffer {
 public:
  struct Slot {
    Parameter parameter;
    Range elements;
    /// In the full gradient.
    bool is_written = false;
    /// By this rank, since the gradient was last cleared.
    bool is_used = false;
  };

  struct Options {
    /// Master weights are spread over this many consecutive ranks, and replicated across such groups.
    int shards = 1;
    DType stored = fp32, compute = fp32, reduce = fp32;
    float pre_divide = 1;
    /// Of the master weights.
    Place place = Place::device;
  };

  /// All parameters are trainable, or none.
  FlatBuffer(Rank& rank, CollectiveCounts& counts, std::string name, const std::vector<Parameter>& parameters,
             const Options& options);

  const std::vector<Slot>& slots() const { return slots_; }
  bool is_trainable() const { return slots_.front().parameter.is_trainable(); }
  /// With padding.
  int64_t size() const { return size_; }

  /// The weights that this rank keeps.
  const Tensor& master() const { return master_; }
  /// Whether no earlier rank keeps the same ones.
  bool is_first_replica() const { return replicas_.index_of(communicator_.rank()) == 0; }
  /// Which of a slot's elements those are.
  Range kept_of(int slot) const;
  /// The range of `master()` that holds those elements.
  Range locate_in_shard(int slot) const { return slots_[slot].elements.overlap(kept_).shifted(-kept_.begin); }
  /// A slot's part of a tensor that is laid out like `master()`.
  Tensor part(const Tensor& shard, int slot) const;
  void initialise(int slot, const Initializer& initializer);
  /// Some elements of a slot, from a tensor that each rank has laid out like `master()`. Collective.
  Tensor collect(const Tensor& shard, int slot, Range elements) const;

  void gather();
  void drop_gathered() { gathered_ = {}; }
  Tensor weights(int slot) const;
  /// The gathered weights, if they are a copy of `master()` alone, which an update can then write too.
  Tensor get_local_copy() const;

  /// `loss_scale` is what the gradients that will be written are multiplied by.
  kernels::Destination gradient_destination(int slot, float loss_scale);
  /// Adds the sum of all ranks' full gradients to the reduced one, and frees them. Collective.
  void reduce(float loss_scale);
  /// This rank's block of the sum, which no other rank has. Absent before the first reduction.
  const Tensor& reduced_gradient() const { return reduced_; }
  /// The sum, laid out like `master()`. Collective.
  Tensor kept_gradient() const;
  void clear_gradient();

 private:
  Range shard_of(int index) const { return Range{0, size_}.part(index, shards_.size); }
  Tensor all_gather(const Tensor& block, DType dtype, Groups groups, const std::string& label) const;
  void reduce_scatter(const Tensor& whole, const kernels::Destination& block, Groups groups,
                      float scale) const;
  bool reduction_is_identity(float loss_scale) const { return communicator_.size() == 1 && loss_scale == 1; }
  void zero_unwritten();

  Communicator& communicator_;
  CollectiveCounts& counts_;
  uint64_t seed_;
  std::string name_;
  Options options_;
  /// The ranks that together hold one copy, and those that hold the same shard.
  Groups shards_, replicas_;
  std::vector<Slot> slots_;
  int64_t size_ = 0;
  Range kept_;

  Tensor master_;
  Tensor gathered_;
  Tensor full_gradient_;
  Tensor reduced_;
};

}  // namespace sherd
