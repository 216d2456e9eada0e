#include "autograd/parameter.h"

#include <algorithm>

#include "runtime/error.h"

namespace sherd {

Parameter::Parameter(std::string name, const Shape& shape, Initializer initializer)
    : state_(std::make_shared<State>(State{std::move(name), shape, std::move(initializer)})) {
  require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }),
          "parameter {} cannot have shape {}", state_->name, shape);
  require<InputError>(is_within(shape, Shape::kMostStoredElements),
                      "a model's {} would have shape {}, and the limit is {} elements", state_->name, shape,
                      Shape::kMostStoredElements);
}

void Parameter::set_initializer(Initializer initializer) const {
  unbound_state().initializer = std::move(initializer);
}

void Parameter::freeze() const { unbound_state().is_trainable = false; }

void Parameter::bind(std::string path, const std::shared_ptr<Unit>& unit) const {
  unbound_state().unit = unit;
  state_->name = std::move(path);
}

std::shared_ptr<Unit> Parameter::unit() const {
  require(state().elements.expired(), "ops cannot take the buffer {} itself: give them its tensor()", name());
  std::shared_ptr<Unit> unit = state().unit.lock();
  require(unit != nullptr, "parameter {} has no storage: its model needs a sherd::Fsdp that is still alive",
          name());
  return unit;
}

Parameter::State& Parameter::state() const {
  require(state_ != nullptr, "this parameter is absent");
  return *state_;
}

Parameter::State& Parameter::unbound_state() const {
  require(state().unit.expired() && state_->elements.expired(),
          "parameter {} already belongs to a sherd::Fsdp", name());
  return *state_;
}

Buffer::Buffer(std::string name, const Shape& shape, Initializer initializer)
    : Parameter(std::move(name), shape, std::move(initializer)) {
  freeze();
}

Tensor Buffer::tensor() const {
  const std::shared_ptr<const Tensor> elements = state().elements.lock();
  require(elements != nullptr, "buffer {} has no storage: its model needs a sherd::Fsdp that is still alive",
          name());
  return *elements;
}

void Buffer::bind(std::string path, const std::shared_ptr<const Tensor>& elements) const {
  unbound_state().elements = elements;
  state().name = std::move(path);
}

}  // namespace sherd
