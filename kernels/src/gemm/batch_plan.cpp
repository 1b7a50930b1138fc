#include "gemm/batch_plan.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "gemm/call.h"
#include "gemm/dense.h"

namespace isaproof::gemm {
namespace {

using Pairs = py::array_t<int64_t, py::array::c_style | py::array::forcecast>;

// Two integers for each entry, or nothing for None.
std::optional<Pairs> pairs_from(py::handle value, const char* name) {
  if (value.is_none()) return std::nullopt;
  const py::array array = py::array::ensure(value);
  if (array && array.size() == 0) return Pairs(std::vector<py::ssize_t>{0, 2});
  const char kind = array ? array.dtype().kind() : '?';
  if ((kind != 'i' && kind != 'u') || array.ndim() != 2 || array.shape(1) != 2) {
    throw py::value_error(std::string(name) + " must hold a pair of integers for each entry");
  }
  return Pairs(array);
}

Array typed_input(py::handle value, const char* name, DType type, bool as_row) {
  Array array = gemm_input(value, name);
  if (array.dtype != type) {
    throw py::type_error(std::string(name) + " is " + type_text(array.dtype) + ", but the " +
                         "descriptor's " + name + "_dtype is " + type_text(type));
  }
  if (!as_row) return array;
  const py::slice all(0, PY_SSIZE_T_MAX, 1);
  return gemm_input(array.object[py::make_tuple(py::ellipsis(), py::none(), all)], name);
}

}  // namespace

// The value given for A or for B: one array or Weights, or a list of them.
class BatchPlan::Side {
 public:
  Side(const BatchPlan& plan, const Input& input, py::handle value) : plan_(plan), input_(input) {
    if (value.is_none()) return;
    const bool is_list = py::isinstance<py::list>(value) || py::isinstance<py::tuple>(value);
    if (is_list != (plan.kind_ == Kind::addr)) {
      throw py::type_error(std::string(input.name) +
                           (is_list ? " is a list, which needs batch_kind=\"addr\""
                                    : " must be a list of arrays when batch_kind is \"addr\""));
    }
    if (!is_list) {
      add(value);
    } else {
      for (const py::handle item : value) add(item);
    }
    if (!arrays.empty() && !weights.empty())
      throw py::type_error("b mixes packed and plain matrices");
  }

  std::vector<Array> arrays;
  std::vector<const Weights*> weights;

  // How many entries the value holds, if it says. With a fixed stride, a leading axis is only a
  // default for bs.
  std::optional<int64_t> count(bool bs_given) const {
    if (plan_.kind_ == Kind::addr) return arrays.size() + weights.size();
    if (plan_.kind_ == Kind::offs || (input_.stride && bs_given)) return std::nullopt;
    if (!weights.empty()) {
      return weights[0]->batch.empty() ? std::nullopt : std::optional(weights[0]->batch[0]);
    }
    if (!arrays.empty() && arrays[0].ndim >= 3) return arrays[0].shape[0];
    return input_.stride || arrays.empty() ? std::nullopt : std::optional<int64_t>(1);
  }

  // Entry i. Before the row mask it has `live_rows` rows from `top` that are not padding; after it,
  // they run from `first` to before `last`.
  Matrix matrix(int64_t i, int64_t offset, int64_t first, int64_t last, int64_t top,
                int64_t live_rows, const int32_t* row_map) const {
    const bool listed = plan_.kind_ == Kind::addr, strided = plan_.kind_ == Kind::strd;
    const Array& array = arrays[listed ? i : 0];
    const Addressing& addressing = input_.addressing;
    const bool whole = listed || (strided && !input_.stride);
    if (whole && !addressing.fixed && array.ndim > (listed ? 2 : 3)) {
      throw py::value_error(std::string(array.name) + " has too many axes for its batch_kind");
    }
    Matrix matrix = addressing.locate(array, whole, listed ? live_rows : addressing.rows);
    matrix.row_map = row_map;
    __int128 bytes = __int128{offset} * size_of(array.dtype);
    if (strided && input_.stride) bytes = __int128{*input_.stride} * i * size_of(array.dtype);
    if (strided && !input_.stride && i) bytes = __int128{array.strides[0]} * i;
    // A listed array may hold only the rows that are not padding.
    if (listed && array.ndim == 2 && array.shape[0] == live_rows &&
        array.shape[1] == addressing.cols) {
      bytes = -__int128{top} * matrix.row;
    }
    addressing.place(matrix, bytes, array, first, last, i);
    return matrix;
  }

  // Entry i is one of several matrices, or some rows of the only one.
  BSource part_of_weights(int64_t i, int64_t offset, int64_t k_offset) const {
    const bool listed = plan_.kind_ == Kind::addr;
    const Weights& w = *weights[listed ? i : 0];
    const int64_t k = plan_.request_.k;
    const bool stacked = !w.batch.empty();
    __int128 position = listed ? 0 : offset;
    if (plan_.kind_ == Kind::strd) position = __int128{i} * input_.stride.value_or(stacked ? 1 : k);
    const __int128 index = stacked ? position : 0, start = k_offset + (stacked ? 0 : position);
    if (w.batch.size() > (listed ? 0u : 1u) || w.n != plan_.request_.n || index < 0 ||
        index >= (stacked ? w.batch[0] : 1) || start < 0 || start + k > w.k ||
        !w.can_slice(static_cast<int64_t>(start), k)) {
      std::vector<int64_t> shape = w.batch;
      shape.insert(shape.end(), {w.k, w.n});
      throw py::value_error("b is packed with shape " + shape_text(shape) +
                            " and cannot give entry " + std::to_string(i) + " its " +
                            std::to_string(k) + " × " + std::to_string(plan_.request_.n) +
                            " matrix; check k, n, k_offset, the stride and the offsets");
    }
    return {{}, &w, static_cast<int64_t>(index), static_cast<int64_t>(start)};
  }

 private:
  void add(py::handle item) {
    const bool is_b = &input_ == &plan_.b_;
    const Weights* packed = is_b && !plan_.depthwise_ ? as_weights(item) : nullptr;
    if (!packed) {
      return arrays.push_back(
          typed_input(item, input_.name, input_.type, is_b && plan_.depthwise_));
    }
    if (packed->type != input_.type) {
      throw py::type_error("b was packed from " + type_text(packed->type) +
                           ", but the descriptor's b_dtype is " + type_text(input_.type));
    }
    if (!weights.empty() && !weights[0]->is_like(*packed)) {
      throw py::type_error("the matrices of b were packed in different ways");
    }
    weights.push_back(packed);
    owners_.push_back(py::reinterpret_borrow<py::object>(item));
  }

  const BatchPlan& plan_;
  const Input& input_;
  std::vector<py::object> owners_;  // another thread may empty the list during the call
};

BatchPlan::BatchPlan(const py::dict& fields) {
  const auto number = [&](const char* key) { return fields[key].cast<int64_t>(); };
  const auto addressing = [&](int64_t rows, int64_t cols, const char* key) {
    return Addressing{rows, cols, fields[key].cast<decltype(Addressing::fixed)>(), key};
  };
  const auto type = [&](const char* key) { return dtype_of(fields[key].cast<py::dtype>()); };
  const auto stride = [&](const char* key) { return fields[key].cast<std::optional<int64_t>>(); };

  depthwise_ = fields["k"].is_none();
  const auto kind = fields["batch_kind"].cast<std::string>();
  kind_ = kind == "addr" ? Kind::addr : kind == "strd" ? Kind::strd : Kind::offs;
  kept_rows_ = fields["kept_rows"].cast<decltype(kept_rows_)>();
  all_rows_ = number("m");
  max_bs_ = number("max_bs");
  alpha_ = fields["alpha"].cast<float>();
  beta_ = fields["beta"].cast<float>();
  steps_ = fields["steps"];
  const int64_t m = kept_rows_ ? kept_rows_->size() : all_rows_, n = number("n");
  const int64_t k = depthwise_ ? 1 : number("k");
  request_ = {type("a_dtype"),
              m,
              n,
              k,
              fields["allow_bf16"].cast<bool>(),
              fields["a_zero_point"].cast<int32_t>(),
              fields["b_zero_point"].cast<int32_t>(),
              hints_from(fields["hints"]),
              number("a_group_size")};
  a_ = {"a", request_.a, addressing(all_rows_, depthwise_ ? n : k, "lda"), stride("stride_a")};
  b_ = {"b", type("b_dtype"), addressing(k, n, "ldb"), stride("stride_b")};
  c_ = addressing(m, n, "ldc");
  d_ = addressing(m, n, "ldd");
}

std::vector<Term> BatchPlan::terms_of(const Side& a, const Side& b, py::handle bs,
                                      py::handle offsets_value, py::handle padding_value,
                                      int64_t k_offset) const {
  const auto offsets = pairs_from(offsets_value, "offsets");
  const auto padding = pairs_from(padding_value, "padding");
  if (offsets.has_value() != (kind_ == Kind::offs)) {
    throw py::value_error("offsets must be given when batch_kind is \"offs\", and only then");
  }

  // Without bs, everything that has a length must agree. With it, the first bs entries are used.
  std::optional<int64_t> count = bs.cast<std::optional<int64_t>>();
  const auto length = [](const auto& pairs) {
    return pairs ? std::optional<int64_t>(pairs->shape(0)) : std::nullopt;
  };
  const std::pair<const char*, std::optional<int64_t>> lengths[] = {
      {"a", a.count(count.has_value())},
      {"b", b.count(count.has_value())},
      {"offsets", length(offsets)},
      {"padding", length(padding)}};
  for (const auto& [name, entries] : lengths) {
    if (!count) count = entries;
    if (!entries || (bs.is_none() ? *entries == *count : *entries >= *count)) continue;
    throw py::value_error(std::string(name) + " has " + std::to_string(*entries) +
                          " entries, but bs is " + std::to_string(*count));
  }
  if (!count) throw py::value_error("bs must be given: neither a nor b has a batch axis");
  if (*count < 0 || *count > max_bs_) {
    throw py::value_error("bs must be from 0 to max_bs, " + std::to_string(max_bs_) + ", not " +
                          std::to_string(*count));
  }
  if (*count && (a.arrays.empty() || (b.arrays.empty() && b.weights.empty()))) {
    throw py::type_error("a and b may be None only with skip_accumulation or bs=0");
  }
  if (k_offset && b.weights.empty())
    throw py::value_error("k_offset needs compressed weights as b");

  const auto kept_before = [&](int64_t row) -> int64_t {
    if (!kept_rows_) return row;
    return std::lower_bound(kept_rows_->begin(), kept_rows_->end(), row) - kept_rows_->begin();
  };
  std::vector<Term> terms;
  terms.reserve(*count);
  for (int64_t i = 0; i < *count; ++i) {
    const auto of = [&](const auto& pairs, int j) { return pairs ? pairs->data()[2 * i + j] : 0; };
    const int64_t top = of(padding, 0), bottom = of(padding, 1);
    if (std::min(top, bottom) < 0 || std::max(top, bottom) > all_rows_) {
      throw py::value_error("padding[" + std::to_string(i) +
                            "] must hold two numbers from 0 to m, " + std::to_string(all_rows_));
    }
    const int64_t live_rows = std::max<int64_t>(all_rows_ - top - bottom, 0);
    Term term{{}, {}, kept_before(top), kept_before(top + live_rows)};
    term.a = a.matrix(i, of(offsets, 0), term.first, term.last, top, live_rows,
                      kept_rows_ ? kept_rows_->data() : nullptr);
    term.b = b.weights.empty()
                 ? BSource{b.matrix(i, of(offsets, 1), 0, request_.k, 0, request_.k, nullptr)}
                 : b.part_of_weights(i, of(offsets, 1), k_offset);
    if (term.first < term.last) terms.push_back(term);
  }
  return terms;
}

Matrix BatchPlan::output_matrix(const Array& array, const Addressing& addressing) const {
  if (!addressing.fixed && array.ndim > 2) {
    throw py::value_error(std::string(array.name) + " must have two axes, not shape " +
                          isaproof::shape_text(array));
  }
  Matrix matrix = addressing.locate(array, true, all_rows_);
  addressing.place(matrix, 0, array, 0, request_.m, -1);
  return matrix;
}

void BatchPlan::execute(py::handle a_value, py::handle b_value, py::handle c_value,
                        py::handle d_value, py::handle bs, py::handle offsets, py::handle padding,
                        py::handle bias, py::handle operands, bool skip_accumulation,
                        int64_t k_offset) const {
  const bool has_d = !d_value.is_none();
  Epilogue epilogue;
  epilogue.accumulator = accumulator_for(request_.a);
  epilogue.alpha = alpha_;
  epilogue.beta = beta_;

  std::optional<Array> c;
  if (!c_value.is_none()) {
    c = has_d ? gemm_input(c_value, "c") : gemm_output(c_value, "c");
    if (c->dtype != epilogue.accumulator) {
      throw py::type_error("c must be " + type_text(epilogue.accumulator) + " for a of " +
                           type_text(request_.a) + ", not " + type_text(c->dtype));
    }
    epilogue.c = output_matrix(*c, c_);
  } else if (!has_d || beta_ != 0) {
    throw py::type_error("c may be None only when d is given and beta is 0");
  }

  const Array out = has_d ? gemm_output(d_value, "d") : *c;
  epilogue.out.first = has_d ? output_matrix(out, d_) : epilogue.c;
  std::optional<StepList> step_list;
  if (has_d) {
    require_result_type(request_.a, out.dtype, "d");
    const auto layout = [](const Matrix& m) {
      return std::tuple(m.data, size_of(m.type), m.row, m.col, m.band_gap, m.panel_gap);
    };
    if (c && beta_ != 0 && layout(epilogue.c) != layout(epilogue.out.first))
      require_disjoint(out, *c);
    step_list.emplace(epilogue, request_.a, OutputAxes{{request_.m, request_.n}}, out, steps_, bias,
                      operands);
  }

  const Side a(*this, a_, skip_accumulation ? Py_None : a_value);
  const Side b(*this, b_, skip_accumulation ? Py_None : b_value);
  for (const Side* side : {&a, &b}) {
    for (const Array& array : side->arrays) require_disjoint(out, array);
  }
  Product product;
  if (!skip_accumulation) product.terms = terms_of(a, b, bs, offsets, padding, k_offset);

  std::unique_ptr<Multiplier> multiplier;
  if (!b.weights.empty()) {
    Request request = request_;
    request.mixes_weights = b.weights.size() > 1;
    multiplier = b.weights[0]->multiplier(request);
    for (const Weights* weights : b.weights) weights->prepare(*multiplier);
  } else if (!depthwise_) {
    // With nothing to multiply, any pair with the right accumulator will do.
    if (!product.terms.empty()) require_pair(request_.a, b_.type);
    multiplier = dense_multiplier(request_, product.terms.empty() ? request_.a : b_.type, false);
  }
  const ReleaseGilIf released(deserves_release(product.terms.size() + 1, request_));
  depthwise_ ? run_depthwise(request_, product.terms, epilogue)
             : run_product(*multiplier, request_, product, epilogue);
}

}  // namespace isaproof::gemm
