"""Planted truths for the models beyond CP, Tucker and the train, in plain NumPy."""

import numpy as np

import polyad as pa
import reference as ref

DEPENDENCIES = np.array([[1, 1, 0, 0], [0, 0, 1, 1.0]])


def ring_dense(cores):
    whole = cores[0]
    for core in cores[1:]:
        whole = np.tensordot(whole, core, 1)
    return np.trace(whole, axis1=0, axis2=-1)


def tree_dense(factors, transfers):
    transfers = iter(transfers)

    def basis(own):
        if len(own) == 1:
            return own[0]
        left, right = basis(own[: (len(own) + 1) // 2]), basis(own[(len(own) + 1) // 2 :])
        joined = np.einsum("ia,jb,abc->ijc", left, right, next(transfers))
        return joined.reshape(-1, joined.shape[2])

    return basis(factors).reshape([len(factor) for factor in factors])


def matrix_dense(cores):
    whole = np.ones((1, 1, 1))
    for core in cores:
        whole = np.einsum("ija,aklb->ikjlb", whole, core)
        whole = whole.reshape(whole.shape[0] * whole.shape[1], -1, core.shape[3])
    return whole[..., 0]


def rebuild(xp, model):
    """Build any model's tensor from its arrays."""
    match model:
        case pa.TensorRing():
            return ring_dense(xp.get(model.cores))
        case pa.HierarchicalTucker():
            return tree_dense(xp.get(model.factors), xp.get(model.transfers))
        case pa.TTMatrix():
            return matrix_dense(xp.get(model.cores))
        case pa.BlockTerms():
            return sum(ref.rebuild(xp, term) for term in model.terms)
        case pa.LowRankPlusSparse():
            return ref.rebuild(xp, model.low_rank) + xp.get(model.sparse)
        case pa.Parafac2Tensor():
            return np.einsum("r,kr,kjr,ir->kji", *xp.get([model.weights, *model.factors]))
    return ref.rebuild(xp, model)


def main_part(model):
    return model[0] if isinstance(model, pa.CoupledTensors) else model


def drawing(rng, dtype):
    return lambda *shape: ref.gaussian(rng, shape, dtype)


def terms(draw, ranks, shape=(12, 11, 10)):
    return [
        ref.tucker_dense(draw(*own), [draw(*pair) for pair in zip(shape, own, strict=True)])
        for own in ranks
    ]


def slices(rng, draw, lengths, columns=8, rank=3):
    """Return PARAFAC2 slices, and their loadings."""
    loadings, mixing = draw(columns, rank), np.linalg.cholesky(0.3 + 0.7 * np.eye(rank)).T
    profiles = (np.linalg.qr(draw(length, rank))[0] @ mixing for length in lengths)
    return [each * rng.uniform(0.4, 2, rank) @ loadings.T for each in profiles], loadings


def _paralind(draw):
    return ref.cp_dense(np.ones(4), [draw(8, 2) @ DEPENDENCIES, draw(9, 4), draw(10, 4)])


def _tree(draw):
    return tree_dense([draw(7, 3) for _ in range(4)], [draw(3, 3, 2), draw(3, 3, 2), draw(2, 2, 1)])


MODELS = {
    "parafac2": (
        lambda rng, draw: np.stack(slices(rng, draw, [14] * 12, 20)[0]),
        lambda x, **more: pa.parafac2(x, 3, **more),
    ),
    "ll1": (
        lambda _, draw: sum(terms(draw, [(2, 2, 1), (3, 3, 1)])),
        lambda x, **more: pa.block_term(x, [2, 3], **more),
    ),
    "blocks": (
        lambda _, draw: sum(terms(draw, [(2, 2, 2), (3, 2, 2)])),
        lambda x, **more: pa.block_term(x, [(2, 2, 2), (3, 2, 2)], **more),
    ),
    "paralind": (
        lambda _, draw: _paralind(draw),
        lambda x, **more: pa.paralind(x, {0: DEPENDENCIES}, **more),
    ),
    "ring": (
        lambda _, draw: ring_dense([draw(2, size, 2) for size in (6, 7, 5, 6)]),
        lambda x, **more: pa.tensor_ring(x, 2, **more),
    ),
    "tree": (
        lambda _, draw: _tree(draw),
        lambda x: pa.hierarchical_tucker(x, [3, 3, 3, 3, 2, 2, 1]),
    ),
    "matrix": (
        lambda _, draw: matrix_dense([draw(1, 4, 3, 2), draw(2, 4, 3, 3), draw(3, 4, 3, 1)]),
        lambda x: pa.tt_matrix(x, [2, 3], row_shape=(4, 4, 4)),
    ),
    "robust": (
        lambda _, draw: terms(draw, [(3, 2, 2)])[0],
        lambda x, **more: pa.robust_pca(x, (3, 2, 2), **more),
    ),
}
"""For each model, what plants a tensor and what fits it."""


def problem(rng, name, dtype="float64"):
    plant, fit = MODELS[name]
    return plant(rng, drawing(rng, dtype)).astype(dtype), fit
