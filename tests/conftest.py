import collections
import gc
import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


WHOLE_ON_JAX = (
    "test_backends.py",
    "test_steps.py",
    "test_tracing.py",
    "test_moving.py",
    "test_devices.py",
    "test_docs.py",
    "test_cuda_fits.py",
)


def pytest_addoption(parser):
    names = ["numpy", "torch", "jax", "strict", "cupy"]
    parser.addoption("--backend", default="numpy", choices=names)
    parser.addoption("--device", default="cpu", help="cpu or cuda, for torch and JAX")
    parser.addoption("--all", action="store_true", help="on JAX, run every case and not a sample")


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*names): a test for these backends alone")
    config.addinivalue_line("markers", "shortcuts: let torch and JAX fit on NumPy's views")


@pytest.fixture(autouse=True)
def _as_on_a_gpu(request, monkeypatch):
    """Keep fits within torch and JAX, so that the tests cover the code that a GPU runs."""
    chosen = request.config.getoption("--backend")
    switch = {"torch": "SMALL", "jax": "VIEWS"}.get(chosen)
    if switch and not request.node.get_closest_marker("shortcuts"):
        monkeypatch.setattr(f"polyad_backends.{chosen}.{switch}", 0)
    if not request.node.get_closest_marker("shortcuts"):
        monkeypatch.setattr("polyad_backends.cuda.hooks.MAX_HOST_FIT_ENTRIES", -1)


_RUN = itertools.count(1)


@pytest.fixture(autouse=True)
def _few_compiled_programs(request):
    """JAX keeps each program mapped, and aborts at Linux's limit of 65,530 maps in a process."""
    if request.config.getoption("--backend") == "jax" and next(_RUN) % 25 == 0:
        import jax

        jax.clear_caches()
        gc.collect()


def pytest_collection_modifyitems(config, items):
    """Tests that take no `xp` run once, with NumPy's."""
    chosen = config.getoption("--backend")

    def wanted(item):
        if marker := item.get_closest_marker("only"):
            return chosen in marker.args
        return chosen == "numpy" or "xp" in item.fixturenames

    def affordable(item):
        # JAX spends seconds compiling each case, so by default it takes a fixed sample of them.
        counts[item.function] += 1
        share = 1 if item.path.name in WHOLE_ON_JAX else 7
        return (
            chosen != "jax"
            or config.getoption("--all")
            or counts[item.function] % share == 1 % share
        )

    counts = collections.Counter()
    kept = [item for item in items if wanted(item) and affordable(item)]

    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


class Library:
    """Moves arrays to the library under test, and back after checking where they are."""

    def __init__(self, name, device):
        self.name = name
        self.has_gpu = name == "cupy" or device == "cuda"
        if name == "torch":
            import torch

            self._put = lambda x: torch.from_numpy(x.copy(order="K")).to(device)
            self._get = lambda x: x.numpy(force=True)
        elif name == "jax":
            import jax

            jax.config.update("jax_enable_x64", True)
            jax.config.update("jax_disable_most_optimizations", True)  # Halves the compile time.
            # Not the default device, so that an array made without a device shows up.
            jax.config.update("jax_num_cpu_devices", 2)
            self._put = lambda x: jax.device_put(x, jax.devices(device)[-1])
            self._get = np.asarray
        elif name == "strict":
            import array_api_strict as strict

            self._put = lambda x: strict.asarray(x, device=strict.Device("device1"), copy=True)
            self._get = np.from_dlpack
        elif name == "cupy":
            import cupy

            self._put, self._get = cupy.asarray, cupy.asnumpy
        else:
            self._put, self._get = lambda x: x.copy(order="K"), np.asarray
        self._sample = self._put(np.zeros(1))

    def put(self, values):
        if isinstance(values, list | tuple):
            return [self.put(each) for each in values]
        return self._put(np.asarray(values))

    def get(self, values):
        if isinstance(values, list | tuple):
            return [self.get(each) for each in values]
        assert isinstance(values, type(self._sample) | np.generic)
        assert self.name == "numpy" or not isinstance(values, np.generic)
        assert values.device == self._sample.device
        return self._get(values)


@pytest.fixture(scope="session")
def xp(request):
    return Library(request.config.getoption("--backend"), request.config.getoption("--device"))


@pytest.fixture
def gpu_backend(xp, monkeypatch):
    """The library's backend on a GPU, or with an emulated one in its place."""
    from polyad.backend import backend_of

    backend = backend_of(xp.put(np.zeros(1)))
    if xp.has_gpu:
        yield backend
    else:
        from cuda_emulator import emulate_gpu

        with emulate_gpu(xp.name, monkeypatch):
            yield backend


@pytest.fixture
def rng():
    return np.random.default_rng(12345)


@pytest.fixture(scope="session")
def real_data():
    if "POLYAD_DATA" not in os.environ:
        pytest.skip("set POLYAD_DATA to the folder of real data sets")
    return Path(os.environ["POLYAD_DATA"])
