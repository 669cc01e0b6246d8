"""Plain NumPy versions of what the library computes, to judge it by."""

import tracemalloc

import numpy as np

DTYPES = ["float64", "float32", "complex128", "complex64"]


def gaussian(rng, shape, dtype="float64"):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def wide(array):
    return array.astype(np.result_type(array, np.float64))


def cp_dense(weights, factors):
    terms = wide(np.asarray(weights))
    for factor in factors[:-1]:
        terms = terms[..., None, :] * factor
    return terms @ factors[-1].T


def planted(rng, shape, rank, dtype="float64", noise=0.0):
    factors = [gaussian(rng, (size, rank), dtype) for size in shape]
    return noisy(rng, cp_dense(np.ones(rank), factors), noise).astype(dtype), factors


def noisy(rng, tensor, level):
    noise = gaussian(rng, tensor.shape, tensor.dtype)
    return tensor + noise * (level * np.linalg.norm(tensor) / np.linalg.norm(noise))


def positive_rank_two():
    rng = np.random.default_rng(1)
    return cp_dense(np.ones(2), [rng.uniform(0.1, 1, (size, 2)) for size in (6, 5, 4)])


def rebuild(xp, model):
    """Build a model's tensor from its arrays, in double precision."""
    if hasattr(model, "cores"):
        return train_dense(xp.get(model.cores))
    if hasattr(model, "core"):
        factors = [each if each is None else xp.get(each) for each in model.factors]
        return tucker_dense(xp.get(model.core), factors)
    return cp_dense(xp.get(model.weights), xp.get(model.factors))


def tucker_dense(core, factors):
    core = wide(core)
    for factor in factors:
        core = np.moveaxis(core, 0, -1) if factor is None else np.tensordot(core, factor, (0, 1))
    return core


def train_dense(cores):
    tensor = np.ones(1)
    for core in cores:
        tensor = np.tensordot(tensor, core, 1)
    return tensor[..., 0]


def graded(rng, shape, dtype="float64", decades=16):
    """Return a tensor whose singular values, in every unfolding, fall steadily to rounding."""
    rank = min(shape) if min(shape) > 10 else 24
    factors = [gaussian(rng, (size, rank), np.result_type(dtype, float)) for size in shape]
    return cp_dense(np.logspace(0, -decades, rank), factors).astype(dtype)


def cut(matrix, rank=None, budget=0):
    """Return the leading left singular vectors, to a rank or within a squared error."""
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, : rank or max(1, np.sum(np.cumsum(values[::-1] ** 2) > budget))]


def st_hosvd(tensor, ranks=None, error=0):
    core, factors = wide(tensor), []
    budget = np.linalg.norm(core) ** 2 * error**2 / core.ndim
    for rank in ranks or [None] * tensor.ndim:
        factors.append(cut(unfold(core, 0), rank, budget))
        core = np.tensordot(core, factors[-1].conj(), (0, 0))
    return core, factors


def hooi(tensor, ranks, sweeps):
    factors = [cut(unfold(tensor, mode), rank) for mode, rank in enumerate(ranks)]
    for mode in list(range(tensor.ndim)) * sweeps:
        others = [None if at == mode else f.conj().T for at, f in enumerate(factors)]
        factors[mode] = cut(unfold(tucker_dense(tensor, others), mode), ranks[mode])
    return tucker_dense(tensor, [f @ f.conj().T for f in factors])


def tt_svd(tensor, rank=None, error=0):
    rest, cores = wide(tensor)[None], []
    budget = np.linalg.norm(rest) ** 2 * error**2 / (tensor.ndim - 1)
    for size in tensor.shape[:-1]:
        rest = rest.reshape(len(rest) * size, -1)
        basis = cut(rest, rank, budget)
        cores.append(basis.reshape(-1, size, basis.shape[1]))
        rest = basis.conj().T @ rest
    return [*cores, rest[:, :, None]]


def peak_bytes(call):
    call()
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, result


def error(tensor, approximation):
    peak = float(np.abs(tensor).max()) or 1.0
    tensor = wide(tensor) / peak
    return np.linalg.norm(tensor - approximation / peak) / (np.linalg.norm(tensor) or 1.0)


def true_error(xp, tensor, fit):
    return error(tensor, rebuild(xp, fit.model))


def unfold(tensor, mode):
    return np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1)


def khatri_rao(matrices):
    result = np.ones((1, matrices[0].shape[1]))
    for matrix in matrices:
        result = (result[:, None, :] * matrix).reshape(-1, matrix.shape[1])
    return result


def als(tensor, factors, sweeps):
    factors = list(factors)
    for _ in range(sweeps):
        for mode in range(tensor.ndim):
            others = khatri_rao(factors[:mode] + factors[mode + 1 :])
            factors[mode] = np.linalg.lstsq(others, unfold(tensor, mode).T)[0].T
    return cp_dense(np.ones(factors[0].shape[1]), factors)


def match(xp, model, factors):
    """Return the lowest congruence of a true component with its best match in a model."""
    cosines = 1
    for found, true in zip(xp.get(model.factors), factors, strict=True):
        lengths = np.outer(np.linalg.norm(found, axis=0), np.linalg.norm(true, axis=0))
        cosines = cosines * np.abs(found.conj().T @ true) / lengths
    return cosines.max(axis=0).min()


def tolerance(dtype, times=100):
    return times * float(np.finfo(dtype).eps)
