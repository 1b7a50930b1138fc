// A faster way into matmul for its commonest calls. Python's handling of a dozen keywords, and
// pybind11's dispatch, take as long as a 64×64×64 product of int8.
#include <string>

#include "gemm/bind_matmul.h"
#include "gemm/call.h"
#include "gemm/packed.h"

namespace isaproof::gemm {
namespace {

// All are kept for the life of the process.
PyObject* general_matmul = nullptr;
PyObject *out_name, *bias_name, *post_ops_name, *group_name, *step_name;

// The post-ops' steps, or nothing if the general function has something to check or report.
py::object ready_steps(PyObject* post_ops, bool has_out) {
  if (!PyList_CheckExact(post_ops) && !PyTuple_CheckExact(post_ops)) return {};
  const auto ops = py::reinterpret_steal<py::tuple>(PySequence_Tuple(post_ops));
  if (!ops) throw py::error_already_set();
  py::tuple steps(ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    const py::object step = py::getattr(ops[i], step_name, py::none());
    if (!PyTuple_Check(step.ptr())) return {};
    if (!has_out && py::tuple(step)[0].cast<std::string_view>() == "sum") return {};
    steps[i] = step;
  }
  return steps;
}

// The options of a call that gives only a_group_size, or nothing as above.
py::object group_options(PyObject* size, PyObject* b) {
  int overflow;
  const long value = PyLong_CheckExact(size) ? PyLong_AsLongAndOverflow(size, &overflow) : 0;
  const Weights* weights = as_weights(b);
  if (value < 1 || value > INT32_MAX || !weights || typeid(*weights) == typeid(Packed)) return {};
  return py::make_tuple(py::none(), 0, 0, false, py::none(), value);
}

PyObject* call(PyObject*, PyObject* const* args, Py_ssize_t count, PyObject* names) try {
  PyObject *out = Py_None, *bias = Py_None, *post_ops = nullptr, *group = Py_None;
  bool simple = count == 2;
  for (Py_ssize_t i = 0; simple && names && i < PyTuple_GET_SIZE(names); ++i) {
    // Keywords in source code are interned. Any that is not takes the general way.
    PyObject* const name = PyTuple_GET_ITEM(names, i);
    simple = name == out_name || name == bias_name || name == post_ops_name || name == group_name;
    (name == out_name     ? out
     : name == bias_name  ? bias
     : name == group_name ? group
                          : post_ops) = args[count + i];
  }
  if (simple) {
    const py::object steps = post_ops ? ready_steps(post_ops, out != Py_None) : py::tuple();
    const py::object options = group == Py_None ? py::none() : group_options(group, args[1]);
    if (steps && options)
      return matmul(args[0], args[1], out, bias, steps, options).release().ptr();
  }
  return PyObject_Vectorcall(general_matmul, args, count, names);
#if defined(__GLIBCXX__)
} catch (abi::__forced_unwind&) {
  throw;  // Python ends a daemon thread this way when it asks for the GIL at exit.
#endif
} catch (...) {
  py::detail::try_translate_exceptions();
  return nullptr;
}

}  // namespace

py::object matmul_with_shortcut(py::function general, const std::string& doc) {
  static const std::string kept_doc = doc;
  static PyMethodDef definition{"matmul",
                                reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call)),
                                METH_FASTCALL | METH_KEYWORDS, kept_doc.c_str()};
  out_name = PyUnicode_InternFromString("out");
  bias_name = PyUnicode_InternFromString("bias");
  post_ops_name = PyUnicode_InternFromString("post_ops");
  group_name = PyUnicode_InternFromString("a_group_size");
  step_name = PyUnicode_InternFromString("_ready_step");
  const py::object module = general.attr("__module__");
  general_matmul = general.release().ptr();
  return py::reinterpret_steal<py::object>(PyCFunction_NewEx(&definition, nullptr, module.ptr()));
}

}  // namespace isaproof::gemm
