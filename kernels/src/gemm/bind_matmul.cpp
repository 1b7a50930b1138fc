#include "gemm/bind_matmul.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "gemm/call.h"
#include "gemm/dense.h"
#include "gemm/dot_columns.h"
#include "gemm/driver.h"
#include "gemm/packed.h"
#include "python/bound_class.h"
#include "runtime/scratch.h"

namespace isaproof::gemm {
namespace {

// One side of a product, over its own leading axes.
struct Factor {
  std::vector<int64_t> batch;
  int64_t rows, cols;
  Stack stack;
  bool is_vector = false;
};

// As in NumPy, a 1-D array is a row on the left and a column on the right.
Factor factor_of(const Array& array, bool on_left) {
  const int ndim = array.ndim;
  if (ndim == 0) throw py::value_error(std::string(array.name) + " must have at least one axis");
  const int64_t length = array.shape[ndim - 1], stride = array.strides[ndim - 1];
  if (ndim == 1 && on_left)
    return {{}, 1, length, {{array.data, array.dtype, 0, stride}, {}}, true};
  if (ndim == 1) return {{}, length, 1, {{array.data, array.dtype, stride, 0}, {}}, true};
  return {{array.shape, array.shape + ndim - 2},
          array.shape[ndim - 2],
          length,
          {{array.data, array.dtype, array.strides[ndim - 2], stride},
           {array.strides, array.strides + ndim - 2}}};
}

Factor factor_of(const Weights& weights) {
  Factor factor{weights.batch, weights.k, weights.n, {{}, weights.batch}};
  for (int64_t axis = weights.batch.size(), step = 1; axis-- > 0; step *= weights.batch[axis]) {
    factor.stack.strides[axis] = step;
  }
  return factor;
}

// Broadcasts the leading axes of both factors, and returns their shape.
std::vector<int64_t> broadcast(Factor& a, Factor& b) {
  std::vector<int64_t> shape(std::max(a.batch.size(), b.batch.size()), 1);
  for (Factor* factor : {&a, &b}) {
    const size_t added = shape.size() - factor->batch.size();
    factor->stack.strides.insert(factor->stack.strides.begin(), added, 0);
    for (size_t axis = added; axis < shape.size(); ++axis) {
      const int64_t length = factor->batch[axis - added];
      if (length == 1) {
        factor->stack.strides[axis] = 0;
      } else if (shape[axis] == 1 || shape[axis] == length) {
        shape[axis] = length;
      } else {
        throw py::value_error("the leading axes of a, " + shape_text(a.batch) + ", and of b, " +
                              shape_text(b.batch) + ", do not broadcast");
      }
    }
  }
  return shape;
}

// Turns the last batch axes into more rows wherever one B serves them all, so that it is read once.
void fold_batch(Request& request, Stack& a, Stack& b, Epilogue& epilogue) {
  if (epilogue.batch.empty()) return;
  std::vector<Stack*> stacks{&a, &epilogue.out};
  for (Step& step : epilogue.steps) {
    if (!step.operand.strides.empty()) stacks.push_back(&step.operand);
  }
  while (!epilogue.batch.empty()) {
    const int64_t length = epilogue.batch.back();
    const bool even = std::all_of(stacks.begin(), stacks.end(), [&](const Stack* stack) {
      return request.m == 1 || stack->strides.back() == request.m * stack->first.row;
    });
    if (length != 1 && (!even || b.strides.back())) return;
    for (Stack* stack : stacks) {
      if (request.m == 1) stack->first.row = stack->strides.back();
      stack->strides.pop_back();
    }
    b.strides.pop_back();
    epilogue.batch.pop_back();
    request.m *= length;
  }
}

// Runs a product of one row or one column without packing, if that is faster. One column is the
// transposed product.
bool try_matvec(const Request& request, Matrix a, Matrix b, const Weights* weights,
                Epilogue& epilogue) {
  if ((request.m != 1 && request.n != 1) || !epilogue.batch.empty()) return false;
  const auto transpose = [](Matrix& matrix) { std::swap(matrix.row, matrix.col); };
  std::vector<char> storage;
  int64_t n = request.n;
  MatvecZeroPoints zero_points{uint32_t(request.a_zero_point), uint32_t(request.b_zero_point)};
  if (request.m == 1) {
    if (weights || !suits_matvec(b, request.k, n)) return false;
  } else {
    n = request.m;
    transpose(a);
    const auto* packed = dynamic_cast<const Packed*>(weights);
    if ((weights && !packed) || !suits_matvec(a, request.k, n)) return false;
    if (packed) b = packed->unpacked(storage).first;
    if (packed && packed->type == DType::u8) zero_points.matrix -= 128;  // as it was packed
    std::swap(zero_points.x, zero_points.matrix);
    transpose(b);
    std::swap(a, b);
    transpose(epilogue.out.first);
    for (Step& step : epilogue.steps) transpose(step.operand.first);
  }
  const ReleaseGilIf released(deserves_release(1, request));
  run_matvec(a, b, zero_points, request.k, n, epilogue);
  return true;
}

py::object run_single_strip(const Dense& dense, const Array& a, const Packed& b,
                            py::handle out_value) {
  const py::ssize_t shape[] = {a.shape[0], b.n};
  const DType type = accumulator_for(a.dtype);
  if (round_up(b.n, dense.geometry().lanes) != b.n) return {};
  const Array out =
      out_value.is_none() ? new_array("out", type, 2, shape) : gemm_output(out_value, "out");
  if (out.dtype != type || out.ndim != 2 || out.shape[0] != shape[0] || out.shape[1] != b.n ||
      out.strides[1] != 4) {
    return {};
  }
  require_disjoint(out, a);

  const Matrix rows{a.data, a.dtype, a.strides[0], a.strides[1]};
  const int64_t a_row = dense.reads_in_place(rows) ? 0 : dense.a_row_bytes(b.k);
  static thread_local Scratch memory;
  char* const packed_a = memory.get<char>(shape[0] * a_row + dense.b_scratch_bytes(b.k, b.n));
  const BSource source{{}, &b};
  const Block block{source, 0, b.k, 0, b.n, shape[0], 0, -1};
  if (a_row) dense.pack_a(rows, {0, 0, shape[0], b.k}, source, packed_a);
  auto [strip, extra] = dense.load_b(block, packed_a + shape[0] * a_row);
  strip.rows = shape[0];
  strip.cols = b.n;
  strip.a = a_row ? packed_a : a.data;
  strip.a_row = a_row ? a_row : a.strides[0];
  strip.a_in_place = !a_row;
  strip.out = out.data;
  strip.out_row = out.strides[0];
  dense.multiply(block, strip, extra);
  dense.release();
  return py::reinterpret_borrow<py::object>(out_value.is_none() ? py::handle(out.object)
                                                                : out_value);
}

// A small product with no epilogue is one call of the kernel, if that can write the output where it
// lies. Planning it would cost a third of its time. Null if it is not such a one.
py::object try_single_strip(const Array& a, const Packed& b, py::handle out_value) {
  constexpr int64_t kLargestSide = 128;
  if (a.ndim != 2 || !b.batch.empty() || a.shape[1] != b.k) return {};
  const py::ssize_t shape[] = {a.shape[0], b.n};
  const auto [least, most] = std::minmax({shape[0], b.n, b.k});
  const Request request{a.dtype, shape[0], b.n, b.k, false, 0, 0, {}};
  // A call with hints does not come here, and must get the same bits: so the same kernel.
  const Kernel* kernel = select_kernel(a.dtype, b.type, b.allows_bf16(request));
  if (least < 1 || most > kLargestSide || !kernel || !b.find(PanelLayout(*kernel))) return {};
  if (b.n == 1 && suits_matvec({a.data, a.dtype, a.strides[1], a.strides[0]}, b.k, shape[0]))
    return {};
  return DotColumns::pays(*kernel, request)
             ? run_single_strip(DotColumns(*kernel, request, b.type, true), a, b, out_value)
             : run_single_strip(Dense(*kernel, request, b.type, true), a, b, out_value);
}

// Integers stay s32 unless a step would make them floats.
DType default_output(DType a, py::handle steps, py::handle bias) {
  const bool exact = is_integer(a) && py::len(steps) == 0 &&
                     (bias.is_none() || is_integer(gemm_input(bias, "bias").dtype));
  return exact ? DType::s32 : DType::f32;
}

Array output_for(py::handle out, py::handle out_dtype, DType fallback, const OutputAxes& axes) {
  const DType type = out_dtype.is_none() ? fallback : dtype_of(out_dtype.cast<py::dtype>());
  const int ndim = static_cast<int>(axes.shape.size());
  if (out.is_none()) return new_array("out_dtype", type, ndim, axes.shape.data());
  Array array = gemm_output(out, "out");
  if (!std::equal(axes.shape.begin(), axes.shape.end(), array.shape, array.shape + array.ndim)) {
    throw py::value_error("out has shape " + isaproof::shape_text(array) +
                          ", but the product has " + shape_text(axes.shape));
  }
  if (!out_dtype.is_none() && type != array.dtype) {
    throw py::type_error("out_dtype is " + type_text(type) + ", but out is " +
                         type_text(array.dtype));
  }
  return array;
}

std::unique_ptr<Packed> pack(py::handle b_value, py::handle a_dtype, bool allow_bf16) {
  const Array b = gemm_input(b_value, "b");
  if (b.ndim < 2)
    throw py::value_error("b must have shape [..., K, N], not " + isaproof::shape_text(b));
  const DType a = a_dtype.is_none() ? b.dtype : dtype_of(a_dtype.cast<py::dtype>());
  require_pair(a, b.dtype);
  Factor factor = factor_of(b, false);
  const Kernel& kernel = *select_kernel(a, b.dtype, allow_bf16);
  const ReleaseGilIf released(b.size() > 1 << 16);
  return std::make_unique<Packed>(kernel, factor.stack, factor.batch, factor.rows, factor.cols);
}

py::tuple shape_of(const Weights& weights) {
  std::vector<int64_t> shape = weights.batch;
  shape.insert(shape.end(), {weights.k, weights.n});
  return py::cast(shape);
}

}  // namespace

py::object matmul(py::handle a_value, py::handle b_value, py::handle out_value, py::handle bias,
                  py::handle steps, py::handle options) {
  const Array a = gemm_input(a_value, "a");
  const Weights* weights = as_weights(b_value);
  const bool is_packed = weights && typeid(*weights) == typeid(Packed);
  if (is_packed && options.is_none() && bias.is_none() && py::len(steps) == 0) {
    const auto& packed = static_cast<const Packed&>(*weights);
    if (py::object result = try_single_strip(a, packed, out_value)) return result;
  }
  const std::optional<Array> b = weights ? std::nullopt : std::optional(gemm_input(b_value, "b"));
  if (b || is_packed) require_pair(a.dtype, b ? b->dtype : weights->type);
  Factor left = factor_of(a, true), right = b ? factor_of(*b, false) : factor_of(*weights);
  if (left.cols != right.rows) {
    throw py::value_error("a has " + std::to_string(left.cols) + " columns, but b has " +
                          std::to_string(right.rows) + " rows");
  }

  Request request{a.dtype, left.rows, right.cols, left.cols, false, 0, 0, {}};
  py::handle out_dtype = Py_None, hints = Py_None;
  if (!options.is_none()) {
    std::tie(out_dtype, request.a_zero_point, request.b_zero_point, request.allow_bf16, hints,
             request.a_group_size) =
        options.cast<std::tuple<py::handle, int32_t, int32_t, bool, py::handle, int64_t>>();
    request.hints = hints_from(hints);
  }
  if ((request.a_zero_point || request.b_zero_point) && !is_integer(a.dtype)) {
    throw py::value_error("a_zero_point and b_zero_point need 8-bit integers, but a is " +
                          type_text(a.dtype));
  }

  Epilogue epilogue;
  epilogue.accumulator = accumulator_for(a.dtype);
  if (!left.batch.empty() || !right.batch.empty()) epilogue.batch = broadcast(left, right);
  OutputAxes axes{epilogue.batch, !left.is_vector, !right.is_vector};
  axes.shape.reserve(axes.shape.size() + 2);
  if (axes.has_rows) axes.shape.push_back(request.m);
  if (axes.has_cols) axes.shape.push_back(request.n);
  const Array out = output_for(out_value, out_dtype, default_output(a.dtype, steps, bias), axes);
  require_result_type(a.dtype, out.dtype, out.name);
  require_disjoint(out, a);
  if (b) require_disjoint(out, *b);
  epilogue.out = axes.view(out);
  const StepList step_list(epilogue, a.dtype, axes, out, steps, bias, Py_None);
  fold_batch(request, left.stack, right.stack, epilogue);

  const py::object result =
      out_value.is_none() ? py::object(out.object) : py::reinterpret_borrow<py::object>(out_value);
  if (try_matvec(request, left.stack.first, right.stack.first, weights, epilogue)) return result;

  const auto multiplier =
      b ? dense_multiplier(request, b->dtype, false) : weights->multiplier(request);
  if (weights) weights->prepare(*multiplier);
  Product product{{}, std::move(left.stack), std::move(right.stack), true};
  if (request.k) {
    Term& term = product.terms.emplace_back();
    term.a = product.a_steps.first;
    term.b.plain = product.b_steps.first;
    term.b.weights = weights;
    term.last = request.m;
  }
  if (out.size()) {
    const ReleaseGilIf released(
        deserves_release(ceil_div(out.size(), request.m * request.n), request));
    run_product(*multiplier, request, product, epilogue);
  }
  return result;
}

void bind_matmul(py::module_& module) {
  bound_class<Weights>(module, "Weights", "B[..., K, N] in a form that matmul and Brgemm read.")
      .def_property_readonly("shape", &shape_of);
  bound_class<Packed, Weights>(module, "Packed", "What pack() returns. It holds a copy of B.")
      .def_property_readonly("dtype", [](const Packed& b) { return numpy_dtype(b.type); })
      .def_property_readonly("nbytes", &Packed::bytes)
      .def("__repr__", [](const Packed& b) {
        return "Packed(shape=" + std::string(py::str(shape_of(b))) +
               ", dtype=" + type_text(b.type) + ")";
      });
  module.def("pack", &pack);
  module.def("matmul", &matmul);
}

}  // namespace isaproof::gemm
