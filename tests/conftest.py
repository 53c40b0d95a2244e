"""The fixtures that run a test on several backends.

`backend` is each one that is quick, `kernel_backend` each that runs Triton's kernels on tensors, `gpu` each on a GPU,
and `portable_gpu` those without kernels. `--stand-ins` supplies GPUs, and runs only the tests that use one.
"""

import os
from contextlib import contextmanager

import pytest

import xclust
from tests import stand_ins
from tests.backends import BACKENDS
from tests.stand_ins import machine
from xclust._engines import choice

if BACKENDS["interpreter"].is_present():
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported
os.environ["MPLBACKEND"] = "agg"


def pytest_addoption(parser):
    parser.addoption("--backends", help=f"from {','.join(BACKENDS)}; each must be present. Default: all present")
    parser.addoption("--stand-ins", action="store_true", help="run on stand-ins for two GPUs, and on nothing else")


def pytest_configure(config):
    present = BACKENDS.values()
    if config.option.stand_ins:
        stand_ins.install()
        present = [backend for backend in present if backend.is_gpu]
    present = {backend.name: backend for backend in present if backend.is_present()}
    names = config.option.backends.split(",") if config.option.backends else present
    if missing := [name for name in names if name not in present]:
        raise pytest.UsageError(f"Backends that were asked for but are not present: {', '.join(missing)}")
    config.backends = [present[name] for name in names]


def pytest_generate_tests(metafunc):
    backends = metafunc.config.backends
    chosen = {
        "backend": [backend for backend in backends if backend.name != "interpreter"],
        "kernel_backend": [backend for backend in backends if backend.fused_kernels and backend.module == "torch"],
        "gpu": [backend for backend in backends if backend.is_gpu],
        "portable_gpu": [backend for backend in backends if backend.is_gpu and not backend.fused_kernels],
    }
    if metafunc.config.option.stand_ins and not metafunc.config.option.backends:  # interpreted kernels are slow
        chosen["backend"] = [backend for backend in backends if not backend.fused_kernels]
    for fixture in chosen:
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, chosen[fixture], ids=lambda backend: backend.name, indirect=True)


def pytest_collection_modifyitems(config, items):
    has_gpu = any(backend.is_gpu for backend in config.backends)

    def is_wanted(item):
        needs_gpu = not {"gpu", "portable_gpu"}.isdisjoint(item.fixturenames)
        if config.option.stand_ins:
            return needs_gpu or not {"backend", "ledger"}.isdisjoint(item.fixturenames)
        return "ledger" not in item.fixturenames and (has_gpu or not needs_gpu)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@contextmanager
def _using(backend, monkeypatch):
    if backend.stays_in_torch:
        monkeypatch.setattr(choice, "runnable", lambda array: array.detach() if hasattr(array, "detach") else array)
    with xclust.config_context(fused_kernels=backend.fused_kernels):
        yield backend


@pytest.fixture
def backend(request, monkeypatch):
    with _using(request.param, monkeypatch) as backend:
        yield backend


gpu = portable_gpu = backend  # they differ only in what `pytest_generate_tests` gives them


@pytest.fixture
def kernel_backend(request, monkeypatch, caplog):
    """With `meta` as the default device, a tensor that is not made beside the rows fails, as it would on a GPU.

    So does a kernel that hands its work to the portable code.
    """
    with _using(request.param, monkeypatch) as backend, pytest.importorskip("torch").device("meta"):
        yield backend
    assert not [record.getMessage() for record in caplog.get_records("call") if record.levelname == "WARNING"]


@pytest.fixture
def ledger():
    """What the stand-ins have been asked to do. A test that uses it runs only on them."""
    return machine.ledger


@pytest.fixture
def no_shortcuts():
    """Small inputs take the routes of large ones."""
    with choice.without_shortcuts():
        yield


@pytest.fixture(params=["as small", "as large"])
def both_routes(request):
    if request.param == "as large":
        request.getfixturevalue("no_shortcuts")
