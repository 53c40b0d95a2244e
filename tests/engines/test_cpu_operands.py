"""What the CPU kernels are built from: reading, packing and multiplying rows."""

import ml_dtypes
import numpy as np
import pytest

import xclust
from xclust._engines.cpu.base.compiler import aligned, kernel
from xclust._engines.cpu.base.vectors import LANES
from xclust._engines.cpu.operands.packing import BYTES, pack_panels, pack_points
from xclust._engines.cpu.operands.product import PANEL_BIAS, has_byte_product, multiply
from xclust._engines.cpu.operands.rows import StoredRows

INTEGERS = [f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", ml_dtypes.bfloat16, "bool", *INTEGERS])
def test_rows_of_every_type_and_layout_are_read_exactly(dtype):
    rng = np.random.default_rng(0)
    whole = rng.integers(-100, 100, (9, 40)).astype(dtype)
    for data in whole, whole[::-2, 3:20], whole[:, 39:], whole[:1, :3], np.broadcast_to(whole[0], (4, 40)), whole.T:
        picks, scale, origin = rng.integers(len(data), size=7), rng.random(7), rng.random(data.shape[1])
        points = pack_points(StoredRows.of_matrix(data, picks, scale, origin), np.arange(7), np.float64)
        expected = data.astype("f8")[picks] * scale[:, None] - origin
        np.testing.assert_array_equal(points.values[:, : data.shape[1]], expected)
        np.testing.assert_allclose(points.norms, (expected**2).sum(1), rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_value_is_read(dtype):
    data = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(-1, 16)
    with np.errstate(invalid="ignore"):
        expected = data.astype("f8")
    np.testing.assert_array_equal(
        pack_points(StoredRows.of_matrix(data), np.arange(len(data)), np.float64).values, expected
    )


@kernel
def multiply_panels(panels, points, listed, tables):
    for panel in range(len(tables)):
        multiply(panels.values[panel], points.values, points.starts, listed, tables[panel])


@pytest.mark.parametrize("dtype", [np.float32, np.float64] + [BYTES] * has_byte_product(1))
@pytest.mark.parametrize("width", [1, 7, 130])
def test_products_are_within_their_bounds(dtype, width):
    rng = np.random.default_rng(width)
    X, center = rng.normal(size=(150, width)) * np.exp(3 * rng.normal(size=(150, 1))), rng.normal(size=width)
    X[3] = center
    rows, listed = StoredRows.of_matrix(X, origin=center), rng.permutation(150)[:13]
    panels, points = (pack(rows, np.arange(150), dtype) for pack in (pack_panels, pack_points))
    tables = aligned((len(panels.values), 13, LANES), np.float64 if dtype == np.float64 else np.float32)
    multiply_panels(panels, points, listed, tables)
    found, lengths = np.concatenate(tables, axis=1)[:, :150].astype("f8"), np.sqrt(points.norms)
    bound = (width + 2) * np.finfo(tables.dtype).eps * np.outer(lengths[listed], lengths)
    if dtype == BYTES:
        found *= np.outer(points.steps[listed].astype("f8"), panels.steps[:150])
        bound += np.outer(points.losses[listed], lengths + points.losses) + np.outer(lengths[listed], points.losses)
        assert (points.losses <= 0.03 * lengths).all()
    assert (abs(found - (X - center)[listed] @ (X - center).T) <= bound).all()


@pytest.mark.skipif(not has_byte_product(1), reason="this processor has no product in 8 bits")
@pytest.mark.parametrize("width", [2, 64, 203, 2**16])
def test_products_of_the_largest_integers_are_exact(width):
    """Equal sizes make the longest halves, and lone pairs the largest terms. Nothing may saturate or overflow."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, width))
    X = np.vstack([np.ones(width), np.arange(width) < 2, np.arange(width) % 4 < 2, np.arange(width) % 16 < 2, signs])
    X = np.vstack([X, -X])
    panels, points = (pack(StoredRows.of_matrix(X), np.arange(16), BYTES) for pack in (pack_panels, pack_points))
    of_points = points.values.view(np.int8)[:, :width].astype("f8")
    of_panel = panels.values[0].T.copy().view(np.uint8)[:16, :width] - np.uint8(PANEL_BIAS)
    tables = aligned((1, 16, LANES), np.float32)
    multiply_panels(panels, points, np.arange(16), tables)
    np.testing.assert_array_equal(tables[0, :, :16], (of_points @ of_panel.view(np.int8).T).astype("f4"))


def test_rows_too_wide_for_8_bits_get_their_true_neighbours():
    rng = np.random.default_rng(0)
    X = (np.repeat([1.0, -1.0], 6)[:, None] * rng.choice([-1, 1], 140_000)).astype("f4")
    X += rng.normal(0, 1e-3, X.shape).astype("f4")
    with xclust.config_context(fused_kernels="always"):
        assert xclust.connectivity_score(X, np.repeat([0, 1], 6), n_neighbors=5) == 0
