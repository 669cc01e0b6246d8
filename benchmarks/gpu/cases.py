"""The whole calls of the survey, each with TensorLy's equivalent where it has one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorly import decomposition

import polyad as pa
from benchmarks.gpu.inputs import Inputs


class Case(NamedTuple):
    """How to build an input, and the calls to time on it."""

    create_input: Callable[[Inputs], Any]
    run_polyad: Callable[[Any], Any]
    run_tensorly: Callable[[Any], Any] | None = None


def _define_dense(shape: tuple[int, ...], rank: int, *args: Any, **kwargs: Any) -> Any:
    return lambda inputs: inputs.create_tensor(shape, rank, *args, **kwargs)


def _define_sparse(count: int, unlisted: str = "zero") -> Any:
    return lambda inputs: pa.SparseTensor(*inputs.create_entries(count), unlisted)


def _run_sweeps(data: Any, rank: int, count: int = 10, **options: Any) -> Any:
    return pa.cp(data, rank, init="random", tol=0, max_iter=count, **options)


def _define_als(shape: tuple[int, ...], rank: int, count: int, dtype: str = "float64") -> Case:
    return Case(
        _define_dense(shape, rank, dtype),
        lambda x: _run_sweeps(x, rank, count, method="als"),
        lambda x: decomposition.parafac(x, rank, init="random", tol=0, n_iter_max=count).factors[0],
    )


CASES = {
    "100 ALS sweeps, 100³, rank 10": _define_als((100,) * 3, 10, 100),
    "100 ALS sweeps, 300³, rank 10": _define_als((300,) * 3, 10, 100),
    "20 ALS sweeps, 1000³, rank 20": _define_als((1000,) * 3, 20, 20),
    "20 ALS sweeps, 1000³, rank 20, float32": _define_als((1000,) * 3, 20, 20, "float32"),
    "20 ALS sweeps, 1000³, rank 100": _define_als((1000,) * 3, 100, 20),
    "20 ALS sweeps, 180⁴, rank 20": _define_als((180,) * 4, 20, 20),
    "Default CP, 100³, rank 10": Case(
        _define_dense((100,) * 3, 10, cosine=0.5), lambda x: pa.cp(x, 10)
    ),
    "Default CP, 1000³, rank 20": Case(
        _define_dense((1000,) * 3, 20, cosine=0.9, noise=0.01), lambda x: pa.cp(x, 20)
    ),
    "Default CP, 600³, rank 100": Case(
        _define_dense((600,) * 3, 100, cosine=0.5), lambda x: pa.cp(x, 100)
    ),
    "10 HALS sweeps, 500³, rank 100": Case(
        _define_dense((500,) * 3, 100, is_nonnegative=True),
        lambda x: _run_sweeps(x, 100, constraints=pa.NonNegative(), method="hals"),
    ),
    "10 AO-ADMM sweeps, 500³, rank 100": Case(
        _define_dense((500,) * 3, 100, is_nonnegative=True),
        lambda x: _run_sweeps(x, 100, constraints=pa.NonNegative(), method="admm"),
        lambda x: decomposition.constrained_parafac(
            x, 100, n_iter_max=10, init="random", non_negative=True, tol_outer=0
        ).factors[0],
    ),
    "Default non-negative CP, 300³, rank 20": Case(
        _define_dense((300,) * 3, 20, is_nonnegative=True),
        lambda x: pa.cp(x, 20, constraints=pa.NonNegative()),
    ),
    "Default masked CP, 300³, rank 10": Case(
        lambda inputs: inputs.create_masked((300,) * 3, 10), lambda x: pa.cp(x[0], 10, mask=x[1])
    ),
    "10 Poisson sweeps, 300³, rank 10": Case(
        lambda inputs: inputs.create_counts((300,) * 3, 10),
        lambda x: _run_sweeps(x, 10, loss="poisson"),
    ),
    "10 Huber sweeps, 300³, rank 10": Case(
        _define_dense((300,) * 3, 10), lambda x: _run_sweeps(x, 10, loss="huber")
    ),
    "3 SGD epochs, 300³, rank 10": Case(
        _define_dense((300,) * 3, 10), lambda x: _run_sweeps(x, 10, 3, method="sgd")
    ),
    "Tucker, 400³, rank 20": Case(
        _define_dense((400,) * 3, 20),
        lambda x: pa.tucker(x, 20),
        lambda x: decomposition.tucker(x, [20] * 3).core,
    ),
    "Tucker, 1000³, rank 50": Case(_define_dense((1000,) * 3, 50), lambda x: pa.tucker(x, 50)),
    "Tucker, 512×512×3×3, rank 128, float32": Case(
        _define_dense((512, 512, 3, 3), 200, "float32", noise=0.3),
        lambda x: pa.tucker(x, [x.shape[0] // 4] * 2 + [3, 3]),
        lambda x: decomposition.partial_tucker(x, [x.shape[0] // 4] * 2, modes=[0, 1])[0][0],
    ),
    "TT-SVD, 400³, rank 20": Case(
        _define_dense((400,) * 3, 20),
        lambda x: pa.tensor_train(x, 20),
        lambda x: decomposition.tensor_train(x, 20).factors[-1],
    ),
    "TT-SVD, 4¹⁴, rank 16": Case(_define_dense((4,) * 14, 16), lambda x: pa.tensor_train(x, 16)),
    "TT-SVD, 300³, error 1e-10": Case(
        _define_dense((300,) * 3, 20, noise=0), lambda x: pa.tensor_train(x, error=1e-10)
    ),
    "Sparse construction and 1 sweep, 10 M entries": Case(
        lambda inputs: inputs.create_entries(10**7),
        lambda x: _run_sweeps(pa.SparseTensor(*x), 16, 1, method="als"),
    ),
    "Sparse 10 ALS sweeps, 10 M entries, rank 16": Case(
        _define_sparse(10**7), lambda x: _run_sweeps(x, 16, method="als")
    ),
    "Sparse 10 Poisson sweeps, 10 M entries": Case(
        _define_sparse(10**7), lambda x: _run_sweeps(x, 16, loss="poisson")
    ),
    "Sparse 10 completion sweeps, 3 M entries": Case(
        _define_sparse(3 * 10**6, "missing"), lambda x: _run_sweeps(x, 16, method="als")
    ),
    "Sparse default CP, 10 M entries, 50 sweeps": Case(
        _define_sparse(10**7), lambda x: pa.cp(x, 16, max_iter=50)
    ),
    "10 PARAFAC2 sweeps, 100 of 2000×1000": Case(
        Inputs.create_slices, lambda x: pa.parafac2(x, 10, tol=0, max_iter=10)
    ),
    "Batch CP, 10,000 of 8×7×6": Case(
        _define_dense((10000, 8, 7, 6), 2), lambda x: pa.cp(x, 2, batch=True)
    ),
    "Batch Tucker, 256 of 64³": Case(
        _define_dense((256, 64, 64, 64), 8), lambda x: pa.tucker(x, 8, batch=True)
    ),
    "select_rank, 200³, ranks 1 to 6": Case(
        _define_dense((200,) * 3, 4), lambda x: pa.select_rank(x, range(1, 7)).fit
    ),
}
