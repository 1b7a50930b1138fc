// A py::class_ whose instances cannot be used before a constructor has run.
#pragma once

#include <pybind11/pybind11.h>

namespace isaproof {

// Given an instance that only __new__ has made, pybind11 allocates the C++ object and passes it on
// uninitialised. That is the one use of this allocator.
template <class T, class... Bases, class... Arguments>
pybind11::class_<T, Bases...> bound_class(const Arguments&... arguments) {
  pybind11::class_<T, Bases...> bound(arguments...);
  pybind11::detail::get_type_info(typeid(T))->operator_new = [](size_t) -> void* {
    throw pybind11::type_error(
        "this object is uninitialised: __new__ made it, and no constructor ran; "
        "get weights from pack(), quantize() or Compressed(...)");
  };
  return bound;
}

}  // namespace isaproof
