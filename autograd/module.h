#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "autograd/call.h"
#include "autograd/checkpoint.h"
#include "autograd/variables_in.h"

namespace sherd {

template <class T>
using ModuleList = std::vector<std::reference_wrapper<T>>;

struct NamedParameter {
  std::string name;
  Parameter parameter;
};

struct NamedBuffer {
  std::string name;
  Buffer buffer;
};

/// A part of a model: its parameters, and the modules that it owns. Derive from `ModuleOf`.
class Module {
 public:
  struct Child {
    std::string name;
    std::unique_ptr<Module> module;
  };

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  const std::vector<Child>& children() const { return children_; }
  const std::vector<NamedParameter>& own_parameters() const { return parameters_; }
  const std::vector<NamedBuffer>& own_buffers() const { return buffers_; }
  /// Visits this module and all below it, parents first, each with the dotted path that leads to it.
  void for_each_module(const std::function<void(const std::string& path, Module&)>& visit,
                       const std::string& path = "");
  /// All parameters here and below, with their paths. A tied one appears under each of its names.
  std::vector<NamedParameter> named_parameters();
  /// All parameters here and below, each once.
  std::vector<Parameter> parameters();

  bool is_training() const { return is_training_; }
  /// Switches dropout and the like on or off, here and below.
  void set_training(bool training);
  /// Freezes all parameters here and below.
  void freeze();

  /// Runs a method as one pass through this module, with its weights gathered and its checkpoint in force.
  /// Calling a method directly gives the same result, but each op then fetches weights by itself.
  template <class Self, class Method, class... Args>
  auto call(Method Self::* method, const Args&... args) {
    const auto function = [self = static_cast<Self*>(this), method](const auto&... arguments) {
      return (self->*method)(arguments...);
    };
    CallGuard guard(unit_.lock());
    (for_each_variable_in(args, [&](const Variable& argument) { guard.add_argument(argument); }), ...);
    const auto run = [&] {
      return checkpoint_ ? checkpointed(*checkpoint_, function, args...) : function(args...);
    };
    if constexpr (std::is_void_v<decltype(run())>) {
      run();
    } else {
      auto result = run();
      for_each_variable_in(result, [&](Variable& variable) { guard.add_result(variable); });
      return result;
    }
  }

  /// Makes each pass through this module a call of `unit`.
  void bind(const std::shared_ptr<Unit>& unit) { unit_ = unit; }

  /// Makes each pass through a module keep only its arguments, and run again in backward.
  friend void checkpoint(Module& module, RecomputeOptions options);

 protected:
  /// Makes a child: `Linear& up = add<Linear>("up", 8, 32);`
  template <class T, class... Args>
  T& add(std::string name, Args&&... args) {
    auto child = std::make_unique<T>(std::forward<Args>(args)...);
    T& result = *child;
    adopt(std::move(name), std::move(child));
    return result;
  }

  /// Makes `count` children alike, named `name.0`, `name.1` and so on.
  template <class T, class... Args>
  ModuleList<T> add_list(const std::string& name, int64_t count, const Args&... args) {
    ModuleList<T> list;
    for (int64_t index = 0; index < count; ++index) {
      list.emplace_back(add<T>(name + "." + std::to_string(index), args...));
    }
    return list;
  }

  /// Makes a parameter: `Parameter gain = parameter("gain", {width}, init::constant(1));`
  Parameter parameter(const std::string& name, const Shape& shape, Initializer initializer);
  Buffer buffer(const std::string& name, const Shape& shape, Initializer initializer);
  /// Gives a parameter of another module a second name here.
  Parameter tie(std::string name, const Parameter& other);

 private:
  void adopt(std::string name, std::unique_ptr<Module> child);
  void require_unused(const std::string& name) const;

  std::vector<Child> children_;
  std::vector<NamedParameter> parameters_;
  std::vector<NamedBuffer> buffers_;
  std::weak_ptr<Unit> unit_;
  bool is_training_ = true;
  std::optional<RecomputeOptions> checkpoint_;
};

void checkpoint(Module& module, RecomputeOptions options = {});

/// The base of a module that is called like a function. `Self` has one method named `forward`.
template <class Self>
class ModuleOf : public Module {
 public:
  template <class... Args>
  auto operator()(const Args&... args) {
    return call(&Self::forward, args...);
  }
};

/// Takes several inputs through a sequence of modules, all through each module before the next. The results
/// are those of taking them one by one, but a unit is gathered once rather than once for each input.
template <class Modules>
std::vector<Variable> forward_together(const Modules& modules, std::vector<Variable> inputs) {
  for (const auto& module : modules) {
    for (Variable& x : inputs) x = module(x);
  }
  return inputs;
}

/// "a.b" from "a" and "b", and "b" from "" and "b".
std::string join_path(const std::string& path, const std::string& name);

}  // namespace sherd
