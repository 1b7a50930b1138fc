"""quantize, and the arguments of Compressed."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import isaproof_kernels as ik

pytestmark = pytest.mark.usefixtures("not_emulated")

# The lowest and highest value of each format, and the widest gap between two neighbours.
RANGES = {
    "u8": (0, 255, 1),
    "s8": (-128, 127, 1),
    "u4": (0, 15, 1),
    "s4": (-8, 7, 1),
    "nf4": (-1, 1, 0.30381),
    "f4_e2m1": (-6, 6, 2),
}


@pytest.mark.parametrize("format", RANGES)
def test_every_weight_is_within_half_a_step(format, rng):
    w = rng.standard_normal((100, 21), np.float32)
    w[:32, 0], w[:, 1], w[:, 2], w[:, 3] = 0, 0, abs(w[:, 2]), -abs(w[:, 3])
    w[0, 3] = 1e-9
    zero_points = [(None, None), ("u8", None), ("f32", None), ("u8", 48), ("f32", 7)]
    for size, scale_dtype, (zero_dtype, zero_size) in itertools.product(
        (None, 32), ("f32", "e8m0"), zero_points
    ):
        weights = ik.quantize(
            w,
            format,
            group_size=size,
            scale_dtype=scale_dtype,
            zero_point_dtype=zero_dtype,
            zero_point_group_size=zero_size,
        )
        scales = weights.to_dict()["scales"].astype(np.float32)[np.arange(100) // (size or 100)]
        b = weights.dequantize()
        assert (abs(b - w) <= scales * RANGES[format][2] * 0.5001).all()
        assert zero_dtype == "f32" or (b[w == 0] == 0).all()
        assert np.array_equal(ik.matmul(np.eye(100, dtype=np.float32), weights), b)


@pytest.mark.parametrize("format", RANGES)
def test_scales_are_no_larger_than_needed(format):
    low, high, _ = RANGES[format]
    w = np.array([[low], [high], [0]], np.float64) / 4
    if format[0] == "u":
        w -= 0.75
    for scale_dtype in ("f32", "e8m0"):
        weights = ik.quantize(w, format, scale_dtype=scale_dtype, zero_point_dtype="u8")
        assert float(weights.to_dict()["scales"][0, 0]) == 0.25
        assert (weights.dequantize() == w).all()


@pytest.mark.parametrize(("size", "scale_dtype"), [(None, "f32"), (16, "f32"), (40, "e8m0")])
def test_a_reduced_range_keeps_four_products_in_16_bits(size, scale_dtype, rng):
    w = rng.standard_normal((101, 50), np.float32)
    w[:, 0], w[:, 1], w[:, 2] = 0, 1, -abs(w[:, 2])
    weights = ik.quantize(w, "s8", group_size=size, scale_dtype=scale_dtype, reduce_range=True)
    parts = weights.to_dict()
    units = np.pad(parts["q"].astype(int), [(0, 3), (0, 0)]).reshape(-1, 8, 50)
    runs = np.concatenate([units[:, [0, 1, 4, 5]], units[:, [2, 3, 6, 7]]])
    sums = np.maximum(runs.clip(min=0).sum(1), -runs.clip(max=0).sum(1)).max(0)
    assert sums.max() <= 128
    assert sums[1:].min() >= (124 if scale_dtype == "f32" else 61)
    scales = parts["scales"].astype(np.float32)[np.arange(101) // (size or 101)]
    assert (abs(weights.dequantize() - w) <= scales * 0.5001).all()


def test_weights_stay_compressed_and_survive_pickling(rng):
    w = rng.standard_normal((300, 1024), np.float32).T
    weights = ik.quantize(w, "nf4", group_size=64, scale_dtype="e8m0")
    assert weights.nbytes <= 1.03 * (w.size / 2 + w.size / 64)
    copy = pickle.loads(pickle.dumps(weights))
    assert repr(copy) == "Compressed(shape=(1024, 300), format='nf4')"
    assert (copy.dequantize() == weights.dequantize()).all()
    assert (copy.dequantize() - w).std() < 0.2


def test_wrong_arguments_are_named():
    q, w = np.zeros((10, 4), np.uint8), np.ones((10, 4), np.float32)
    a, weights = np.ones((2, 10), np.float32), ik.Compressed(q)
    nf4 = ik.Compressed(q[:5], "NF4")

    def gemm(**fields):
        return ik.Brgemm(**{"m": 2, "n": 4, "k": 10, "a_dtype": "f32", "b_dtype": "u8"} | fields)

    c = np.zeros((2, 4), np.float32)
    wrong = [
        (TypeError, "q has dtype float32.*quantize", lambda: ik.Compressed(w)),
        (TypeError, "q has dtype uint8, but s8 needs int8", lambda: ik.Compressed(q, "s8")),
        (ValueError, "format must be one of u8", lambda: ik.Compressed(q, "u3")),
        (ValueError, "q must have shape", lambda: ik.Compressed(q[0])),
        (ValueError, "q holds only", lambda: ik.Compressed(q, "u4", shape=(21, 4))),
        (ValueError, "group_size given", lambda: ik.Compressed(q, scales=w[:2])),
        (ValueError, r"scales.*\(3, 4\)$", lambda: ik.Compressed(q, scales=w[:2], group_size=4)),
        (TypeError, "scales has dtype uint8", lambda: ik.Compressed(q, scales=q[0])),
        (TypeError, "zero_points has dtype", lambda: ik.Compressed(q, zero_points=np.ones(4))),
        (ValueError, "group_size must be from 1", lambda: ik.quantize(w, "s8", group_size=0)),
        (ValueError, "reduce_range needs the", lambda: ik.quantize(w, "u8", reduce_range=True)),
        (ValueError, "of 8", lambda: ik.quantize(w, "s8", group_size=4, reduce_range=True)),
        (ValueError, "w holds a NaN", lambda: ik.quantize(w * np.inf, "s8")),
        (TypeError, "w has dtype uint8", lambda: ik.quantize(q, "s8")),
        (ValueError, "scale_dtype", lambda: ik.quantize(w, "s8", scale_dtype="f16")),
        (ValueError, "a must be float32", lambda: ik.matmul(a.astype(np.int8), weights)),
        (ValueError, "a has 9 columns", lambda: ik.matmul(a[:, :9], weights)),
        (ValueError, "a_group_size needs integer", lambda: ik.matmul(a, nf4, a_group_size=8)),
        (ValueError, "a_group_size needs compressed", lambda: ik.matmul(a, w, a_group_size=8)),
        (ValueError, "a_group_size must be from 1", lambda: ik.matmul(a, weights, a_group_size=0)),
        (ValueError, "a_group_size needs", lambda: gemm(b_dtype="nf4", a_group_size=8)),
        (ValueError, "a_group_size needs", lambda: gemm(a_dtype="u8", a_group_size=8)),
        (TypeError, "b_dtype must be one of", lambda: gemm(a_dtype="f16", b_dtype="u4")),
        (TypeError, "b_dtype is", lambda: gemm(b_dtype="u4").execute(a, nf4, c)),
        (TypeError, "cannot multiply", lambda: gemm().execute(a, q, c)),
        (ValueError, "k_offset", lambda: gemm().execute(a, weights, c, k_offset=1)),
    ]
    for error, message, call in wrong:
        with pytest.raises(error, match=message):
            call()


def test_descriptors_tell_formats_and_group_sizes_apart():
    def gemm(b_dtype, size=None):
        return ik.Brgemm(m=1, n=1, k=1, a_dtype="bf16", b_dtype=b_dtype, a_group_size=size)

    different = [*map(gemm, RANGES), gemm("u4", 32), gemm("u4", 64)]
    assert len(set(different)) == len(different)
    assert all(x < y for x, y in itertools.pairwise(sorted(different)))
    assert gemm("s4") == gemm(ml_dtypes.int4)


def test_a_list_of_weights_in_one_batch(rng):
    a, w = rng.standard_normal((3, 5, 40), np.float32), rng.standard_normal((3, 40, 20))
    weights = [ik.quantize(matrix, "s4", group_size=16) for matrix in w]
    gemm = ik.Brgemm(m=5, n=20, k=40, a_dtype="f32", b_dtype="s4", batch_kind="addr")
    c = np.empty((5, 20), np.float32)
    gemm.execute(list(a), weights, c)
    expected = np.einsum("imk,ikn->mn", a, [b.dequantize() for b in weights])
    np.testing.assert_allclose(c, expected, atol=1e-4)
    with pytest.raises(TypeError, match="different ways"):
        gemm.execute(list(a[:2]), [weights[0], ik.quantize(w[1], "s4")], c)
