#pragma once

#include <optional>
#include <ranges>
#include <tuple>
#include <type_traits>

#include "autograd/variable.h"

namespace sherd {

/// Visits the variables in a function's argument or result: in containers, tuples, optionals, and any type
/// with a member `for_each_variable(visit)`. Other types are taken to hold none.
template <class T, class Visit>
void for_each_variable_in(T& value, const Visit& visit) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, Variable>) {
    visit(value);
  } else if constexpr (requires(Plain copy) { copy.for_each_variable(visit); }) {
    const_cast<Plain&>(value).for_each_variable(visit);  // so that one member serves arguments and results
  } else if constexpr (requires { std::tuple_size<Plain>::value; }) {
    std::apply([&](auto&... parts) { (for_each_variable_in(parts, visit), ...); }, value);
  } else if constexpr (requires { *value, value.has_value(); }) {
    if (value.has_value()) for_each_variable_in(*value, visit);
  } else if constexpr (requires { requires std::is_class_v<std::ranges::range_value_t<T>>; }) {
    for (auto&& element : value) for_each_variable_in(element, visit);
  }
}

}  // namespace sherd
