"""Names, signatures, and working with other libraries."""

import inspect
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import planted
import polyad as pa
import reference as ref
from compat.peers import assert_same, fetched, module, tensorly
from compat.peers import ours as tl
from polyad import compat

MODULES = """. base tenalg tenalg.proximal tenalg.svd decomposition cp_tensor tucker_tensor
tt_tensor tt_matrix tr_tensor parafac2_tensor random metrics metrics.regression metrics.factors
metrics.entropy metrics.similarity metrics.leverage_scores solvers solvers.nnls solvers.admm
solvers.penalizations preprocessing regression
regression.cp_regression regression.tucker_regression regression.cp_plsr"""
MACHINERY = {"BackendManager", "dynamically_dispatched_class_attribute", "backend_manager"}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("path", MODULES.split())
def test_every_public_name_and_signature(path):
    theirs, mine = (module(root, path.strip(".")) for root in (tensorly, tl))
    compared = 0
    for name in {name for name in dir(theirs) if name[0] != "_"} - MACHINERY:
        peer = getattr(theirs, name)
        home = getattr(peer, "__module__", None) or ""
        if path == "." and name in dir(tensorly.backend) and not inspect.ismodule(peer):
            # Their signatures are those of the array library.
            assert callable(getattr(mine, name)) == callable(peer), name
        elif callable(peer) and home.startswith(theirs.__name__):
            own, compared = getattr(mine, name), compared + 1
            assert parameters(own) == parameters(peer), name
            for key, method in vars(peer).items() if inspect.isclass(peer) else ():
                if key[0] != "_" and inspect.isfunction(method):
                    assert parameters(getattr(own, key)) == parameters(method), (name, key)
    assert compared


def test_tensorly_is_never_imported():
    script = "import sys, polyad.compat.tensorly; assert 'tensorly' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.only("numpy", "torch", "jax")
def test_set_backend_decides_only_what_is_created(xp):
    name, seen = {"torch": "pytorch"}.get(xp.name, xp.name), []
    with tl.backend_context(name, local_threadsafe=True):
        made = [tl.tensor([1.0]), tl.zeros((2, 2), dtype=tl.float32), tl.eye(2), tl.arange(3)]
        made += [
            tl.ones(2, **tl.context(made[1])),
            tl.randn((2,)),
            tl.random.random_tt((2, 2), 1)[0],
        ]
        assert {type(each) for each in made} == {type(xp.put(np.ones(1)))}
        assert tl.eps(made[4].dtype) == np.finfo("float32").eps
        assert isinstance(tl.decomposition.parafac(np.ones((2, 2)), 1).factors[0], np.ndarray)
        (thread := threading.Thread(target=lambda: seen.append(tl.get_backend()))).start()
        thread.join()
    assert [*seen, tl.get_backend()] == ["numpy", "numpy"]


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("cp", ((4, 5, 3), 3), {}),
        ("cp", ((4, 5, 3), 2), {"orthogonal": True, "full": True}),
        ("tucker", ((4, 5, 3), [2, 3, 2]), {"orthogonal": True}),
        ("tucker", ((4, 5, 3), 0.5), {}),
        ("tt", ((4, 5, 3), 2), {}),
        ("tr", ((4, 5, 3), 2), {"full": True}),
        ("parafac2", ([(4, 3), (5, 3)], 2), {}),
        ("tensor", ((2, 3),), {}),
    ],
)
def test_a_seed_gives_the_same_numbers(name, arguments, options):
    made = (getattr(root.random, f"random_{name}") for root in (tl, tensorly))
    assert_same(*(fetched(None, each(*arguments, random_state=7, **options)) for each in made))


@pytest.mark.parametrize("kind", ["cp", "tucker", "tt", "tr"])
def test_a_float_rank_is_a_share(rng, kind):
    for _ in range(50):
        shape, share = tuple(rng.integers(8, 60, rng.integers(3, 5)).tolist()), rng.uniform(0.1, 1)
        options = {"fixed_modes": [1]} if kind == "tucker" and share > 0.5 else {}
        found = (getattr(root, f"validate_{kind}_rank") for root in (tl, tensorly))
        assert_array_equal(*(each(shape, share, **options) for each in found))


@pytest.mark.parametrize("name", ["parafac2", "paralind", "ring", "matrix", "tucker", "train"])
def test_conversions_with_tensorly(rng, name):
    tensor, fit = planted.problem(rng, name if name in planted.MODELS else "ll1")
    basic = {
        "tucker": lambda x: pa.tucker(x, 5, modes=(0, 1)),
        "train": lambda x: pa.tensor_train(x, 5),
    }
    converted = compat.to_tensorly(basic.get(name, fit)(tensor))
    place = type(converted).__module__.rpartition(".")[2]
    theirs = getattr(module(tensorly, place), type(converted).__name__)(converted)
    assert ref.error(tensor, theirs.to_tensor().reshape(tensor.shape)) < 1e-8
    assert ref.error(tensor, compat.from_tensorly(theirs).to_dense()) < 1e-8


def test_conversions_with_pyttb():
    tensor = ref.positive_rank_two()
    sparse = pa.SparseTensor([[0, 1, 2], [5, 0, 0]], [3.0, 4.0], tensor.shape)
    for ours in (pa.cp(tensor, 2).model, pa.tucker(tensor, 2).model, sparse):
        theirs = compat.to_pyttb(ours)
        assert_allclose(theirs.full().data, ours.to_dense())
        assert_allclose(compat.from_pyttb(theirs).to_dense(), ours.to_dense())
    with pytest.raises(TypeError, match="TensorTrain"):
        compat.to_pyttb(pa.tensor_train(tensor, 2))


@pytest.mark.filterwarnings("ignore:::(tlviz|matplotlib|statsmodels|requests).*")
def test_tlviz_takes_our_results(rng):
    import matplotlib

    matplotlib.use("agg")
    import tlviz
    import xarray as xr
    from matplotlib import pyplot

    tensor = ref.noisy(rng, ref.positive_rank_two(), 0.001)
    labelled = xr.DataArray(
        tensor, {name: range(n) for name, n in zip("abc", tensor.shape, strict=True)}
    )
    model = tl.decomposition.parafac(tensor, 2)
    assert tlviz.model_evaluation.core_consistency(model, tensor) > 99
    assert (
        tlviz.factor_tools.factor_match_score(model, compat.to_tensorly(pa.cp(tensor, 2))) > 0.999
    )
    processed = tlviz.postprocessing.postprocess(model, labelled)
    assert_allclose(tlviz.utils.cp_to_tensor(processed), model.to_tensor())
    assert tlviz.visualisation.components_plot(model)[1].size == 3
    assert tlviz.visualisation.outlier_plot(model, tensor).has_data()
    pyplot.close("all")
