#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/stream.h"
#include "runtime/tensor.h"
#include "runtime/trace.h"
#include "runtime/transport.h"

namespace sherd {

/// Collectives between the ranks of a job, on streams of their own.
///
/// Each is tagged with the step, the operation, a label and a size, and the tags are compared before any data
/// moves. Ranks that disagree all fail with an error that says what each was doing.
class Communicator {
 public:
  /// The arithmetic of a reduction.
  struct Summer {
    /// Adds one piece: `count` elements from each rank, in rank order, into `sum`.
    std::function<void(Parts parts, std::byte* sum, int64_t count)> on_cpu;
    /// The same for the rows of a matrix.
    std::function<void(GpuQueue& queue, const Tensor& parts, const Tensor& sum)> on_gpu;
    /// It neither scales the sum nor adds it to anything.
    bool is_plain = false;
  };

  /// Collectives on tensors that involve other ranks, and the bytes that this rank has received in them.
  struct Traffic {
    int64_t collectives = 0, bytes = 0;
    /// The part of those that stayed within groups of consecutive ranks, such as those of a host.
    int64_t bytes_in_groups = 0;
  };

  Communicator(std::unique_ptr<Transport> transport, Trace& trace, double timeout_seconds, int threads,
               std::optional<Delays> delays);

  /// From now on tensors are on this GPU. Tags and host values still go by the transport.
  void move_to(const std::shared_ptr<Gpu>& gpu);
  /// From now on tensors have only shapes, so collectives on them are counted and move nothing.
  void move_to_shapes();

  int rank() const { return transport_->rank; }
  int size() const { return transport_->size; }

  /// In place: `whole` has an equal block for each member of the group, and each gives the one at its own
  /// index.
  void all_gather(std::string_view label, const Tensor& whole, Groups groups = {});
  /// Sums the block at this rank's index, from every member's `whole`, into `block`, which may have another
  /// dtype. `whole` may be overwritten.
  void reduce_scatter(std::string_view label, const Tensor& whole, const Tensor& block, Summer summer,
                      Groups groups = {});
  /// Overwrites `tensor` with that of the member at index `source`.
  void broadcast(std::string_view label, const Tensor& tensor, int source, Groups groups = {});

  /// Waits for every rank's host values, and returns them in rank order.
  template <class T>
  std::vector<T> gather_values(std::string_view label, const std::vector<T>& values) {
    std::vector<T> all(values.size() * size());
    gather_bytes(label, std::as_bytes(std::span(values)), reinterpret_cast<std::byte*>(all.data()));
    return all;
  }
  /// Waits for every rank's host values, and adds them element by element, in rank order.
  std::vector<double> sum_values(std::string_view label, const std::vector<double>& values);
  /// Whether `holds` on any rank. With it, ranks that have run out of data can go on until all have.
  bool any(std::string_view label, bool holds) { return sum_values(label, {holds ? 1.0 : 0.0})[0] > 0; }
  void barrier(std::string_view label) { gather_bytes(label, {}, nullptr); }

  /// Tells the other ranks, at their next collective, that this one has failed. Returns the error that they
  /// all end with. The communicator cannot be used afterwards.
  std::exception_ptr abandon(const std::exception_ptr& error);
  /// Whether the ranks have already agreed on an error.
  bool has_failed() const;

  /// Moves the step in the tags on.
  void next_step() { ++step_; }
  void synchronize() const;
  Traffic traffic() const { return traffic_; }

 private:
  struct Tag;
  using Receiver = std::function<void(Parts parts, int64_t offset, int64_t bytes)>;

  Groups resolve(Groups groups) const;
  void reduce_on_gpu(const Tag& reduction, const Offer& offer, const Tensor& whole, const Tensor& block,
                     const Summer& summer);
  void enqueue(Stream& stream, Tag tag, Groups groups, const Access& access,
               std::function<void(const Tag&)> move);
  void exchange_after(GpuQueue* queue, const Tag& tag, const Offer& offer, const Receiver& receive);
  void gather_bytes(std::string_view label, std::span<const std::byte> mine, std::byte* all);
  void agree(const Tag& tag, const std::exception_ptr& own_error = nullptr);
  std::exception_ptr share_error(const Tag& tag, int source, const std::exception_ptr& own_error);
  void exchange(const Tag& tag, const Offer& offer, const Receiver& receive);
  TimeoutError explain_timeout(const Tag& tag) const;

  std::unique_ptr<Transport> transport_;
  Trace& trace_;
  double timeout_seconds_;
  uint64_t step_ = 1;
  Traffic traffic_;
  std::exception_ptr failure_;
  std::unique_ptr<GpuLink> link_;
  /// A GPU's second stream, so that reductions overlap gathers.
  std::optional<Stream> reductions_;
  Stream stream_;  // last, so that its work ends before the rest is destroyed
};

}  // namespace sherd
