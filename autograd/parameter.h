#pragma once

#include <functional>
#include <memory>
#include <string>

#include "autograd/initializer.h"

namespace sherd {

class Unit;

/// A handle on a weight: its name, full shape and initialiser. It has no storage until an `Fsdp` puts it in a
/// unit. Copies are the same parameter, which is how weights are tied.
class Parameter {
 public:
  /// An absent parameter, such as the bias of a layer that has none.
  Parameter() = default;
  Parameter(std::string name, const Shape& shape, Initializer initializer);

  explicit operator bool() const { return state_ != nullptr; }
  auto operator<=>(const Parameter&) const = default;

  /// The path from the root, once the parameter is in a unit.
  const std::string& name() const { return state().name; }
  const Shape& shape() const { return state().shape; }
  const Initializer& initializer() const { return state().initializer; }
  bool is_trainable() const { return state().is_trainable; }

  // These two decide what storage is made, so they come before the `Fsdp`.
  void set_initializer(Initializer initializer) const;
  void freeze() const;

  /// Runs at the start of each backward whose loss reaches this parameter.
  void set_backward_hook(std::function<void()> hook) const { state().backward_hook = std::move(hook); }
  const std::function<void()>& backward_hook() const { return state().backward_hook; }

  void bind(std::string path, const std::shared_ptr<Unit>& unit) const;
  std::shared_ptr<Unit> unit() const;

 protected:
  struct State {
    std::string name;
    Shape shape;
    Initializer initializer;
    bool is_trainable = true;
    std::function<void()> backward_hook;
    std::weak_ptr<Unit> unit;
    /// Of a `Buffer`.
    std::weak_ptr<const Tensor> elements;
  };

  State& state() const;
  State& unbound_state() const;

 private:
  std::shared_ptr<State> state_;
};

/// State that is saved with a model but not trained, such as BatchNorm's statistics. Each rank has all of it,
/// and kernels change it in place. Each step gives all ranks the first one's.
class Buffer : public Parameter {
 public:
  Buffer() = default;
  Buffer(std::string name, const Shape& shape, Initializer initializer);

  Tensor tensor() const;
  void bind(std::string path, const std::shared_ptr<const Tensor>& elements) const;
};

}  // namespace sherd
