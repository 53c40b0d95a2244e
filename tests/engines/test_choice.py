"""The choice of an engine, and the ways in which a GPU's libraries can disagree with the kernels."""

import logging
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import xclust
from tests import reference
from tests.backends import BACKENDS
from tests.calls import CALLS, assert_same
from tests.datasets import make
from xclust._arrays import libraries, ops
from xclust._data.sources import source
from xclust._engines import choice, fallback
from xclust._engines.cuda import support
from xclust._engines.interface import Block

torch = pytest.importorskip("torch")

X, LABELS = make("blobs", 130, 20, 3)
WCSS = sum(np.square(X[j == LABELS] - X[j == LABELS].mean(axis=0, dtype=float)).sum() for j in range(3))
needs_interpreter = pytest.mark.skipif(not BACKENDS["interpreter"].is_present(), reason="needs Triton's interpreter")


@pytest.fixture(autouse=True)
def forgetful():
    fallback.warn_once.cache_clear()
    yield
    support.device_obstacle.cache_clear()
    fallback.warn_once.cache_clear()


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("setting", "engine", "reason"),
    [(True, "portable", "small"), (False, "portable", "False"), ("always", "cpu", "host")],
)
def test_the_choice_is_logged_once_with_its_reason(caplog, setting, engine, reason):
    with caplog.at_level(logging.DEBUG, "xclust"), xclust.config_context(fused_kernels=setting):
        assert xclust.wcss_score(X, LABELS) == pytest.approx(WCSS)
    [message] = [message for message in caplog.messages if "engine" in message]
    assert message.startswith(f"The {engine} engine")
    assert reason in message


def test_always_is_an_error_where_no_kernel_can_run():
    with xclust.config_context(fused_kernels="always"), pytest.raises(RuntimeError, match="no kernels"):
        xclust.wcss_score(BACKENDS["strict"].array(X), LABELS)


@pytest.mark.parametrize("cause", ["ROCm", "triton", "2.9"])
def test_an_unfit_installation_gets_the_portable_engine_and_one_warning(caplog, monkeypatch, cause):
    support.device_obstacle.cache_clear()
    monkeypatch.setattr(choice, "on_gpu", libraries.is_torch_array)  # host tensors stand in for a GPU's
    monkeypatch.setattr(choice, "runnable", lambda array: array)
    monkeypatch.setattr(support, "find_spec", lambda name: name != cause)
    if cause == "ROCm":
        monkeypatch.setattr(torch.version, "hip", "6.4")
    if cause == "2.9":
        monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.8.1"))
    for _ in range(2):
        assert xclust.wcss_score(torch.from_numpy(X), LABELS) == pytest.approx(WCSS)
    [message] = warnings(caplog)
    assert cause in message


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_products_with_a_torch_that_has_only_the_older_setting(monkeypatch, precision):
    monkeypatch.setattr(torch.backends, "mkldnn", SimpleNamespace())
    monkeypatch.setattr(torch, "get_float32_matmul_precision", lambda: precision)
    rows = torch.from_numpy(X)
    expected = rows @ rows.T if precision == "highest" else (rows.double() @ rows.double().T).float()
    assert torch.equal(ops.matmul(rows, rows.T), expected)


@pytest.mark.parametrize(("memory", "stream", "cause"), [(2, 0, None), (13, 0, "managed"), (2, 2, "per-thread")])
def test_cupy_arrays_that_torch_cannot_share(monkeypatch, memory, stream, cause):
    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=stream))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(support, "is_cupy_array", lambda array: True)
    monkeypatch.setattr(support, "device_obstacle", lambda device: None)
    found = support.obstacle(SimpleNamespace(__dlpack_device__=lambda: (memory, 0), device=SimpleNamespace(id=0)))
    assert found is None if cause is None else cause in found


@needs_interpreter
@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize(("module", "name"), [("screen", "screen"), ("recheck", "settle"), ("pairs", "_by_products")])
def test_a_kernel_that_fails_to_compile_is_given_up(caplog, monkeypatch, module, name):
    kernel, attempts = getattr(pytest.importorskip(f"xclust._engines.cuda.{module}"), name), []

    def refuse(*args, **options):
        attempts.append(options["enable_fp_fusion"])
        raise RuntimeError("PassManager::run failed")

    monkeypatch.setattr(kernel.function, "run", refuse)
    monkeypatch.setattr(kernel, "failures", {})
    n_attempts = []
    for _ in range(2):
        with xclust.config_context(fused_kernels="always"):
            model = xclust.KMeans(3, init=X[:3].copy(), max_iter=4).fit(torch.from_numpy(X))
            values = xclust.silhouette_samples(torch.from_numpy(X), LABELS)
        n_attempts.append(len(attempts))
    reference.assert_nearest(model.labels_.numpy(), reference.squares_to(X, model.cluster_centers_))
    np.testing.assert_allclose(values, reference.silhouettes(X, LABELS), atol=1e-4)
    [message] = warnings(caplog)
    assert name in message
    assert n_attempts == [len(kernel.failures)] * 2
    assert all(attempts)


@needs_interpreter
@pytest.mark.parametrize(
    ("error", "is_remembered"),
    [
        (RuntimeError("PassManager::run failed"), True),
        (RuntimeError("Triton Error [CUDA]: out of memory"), False),
        (torch.OutOfMemoryError("Tried to allocate 2.00 MiB"), False),
    ],
)
def test_only_the_variant_that_failed_to_compile_is_given_up(monkeypatch, error, is_remembered):
    kernel = pytest.importorskip("xclust._engines.cuda.rows")._residuals
    run = kernel.function.run
    types = []

    def fail_once(data, *args, **options):
        types.append(data.dtype)
        if len(types) == 1:
            raise error
        return run(data, *args, **options)

    monkeypatch.setattr(kernel.function, "run", fail_once)
    monkeypatch.setattr(kernel, "failures", {})
    with xclust.config_context(fused_kernels="always"):
        engine = choice.choose_engine(torch.from_numpy(X), *X.shape, choice.Job())
    for dtype in torch.float32, torch.float32, torch.float16:
        rows = torch.from_numpy(X).to(dtype)
        squares = engine.squared_residuals(Block(engine, rows, torch.float32))
        np.testing.assert_allclose(squares, rows.double().square().sum(1), rtol=1e-12)
    assert types == [torch.float32] * (1 if is_remembered else 2) + [torch.float16]


@pytest.mark.parametrize(("message", "is_obstacle"), [("Failed to find C compiler", True), ("out of memory", False)])
def test_a_probe_that_finds_no_memory_is_no_obstacle(monkeypatch, message, is_obstacle):
    rows = pytest.importorskip("xclust._engines.cuda.rows")
    monkeypatch.setattr(rows, "probe", Mock(side_effect=RuntimeError(message)))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 9))
    assert (support.device_obstacle("cuda:7") is not None) == is_obstacle


@pytest.mark.parametrize("version", ["2.9.0a0+145a3a7bda.nv25.10", "2.9.0.dev20250801", "2.10.0"])
def test_builds_before_a_release_count_as_that_release(monkeypatch, version):
    pytest.importorskip("triton")
    support.device_obstacle.cache_clear()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    assert support.device_obstacle("cpu") is None


@pytest.mark.parametrize("name", ["silhouette_samples", "dunn", "davies_bouldin", "KMeans"])
def test_an_array_too_long_for_32_bits_is_read_in_blocks(backend, monkeypatch, name):
    expected = CALLS[name](backend.array(X), LABELS)
    monkeypatch.setattr(source, "LONGEST_BLOCK", 50)
    assert source.Source.of_array(X, True).lengths == (50, 50, 30)
    assert_same(CALLS[name](backend.array(X), LABELS), expected, 1e-5)
