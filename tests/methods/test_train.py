import numpy as np
import pytest

import polyad as pa
import reference as ref


@pytest.mark.parametrize("shape", [(2,) * 16, (6, 5, 7, 4, 6, 8), (200, 9, 8)])
@pytest.mark.parametrize("layout", ["C", "F", "rolled"])
def test_equals_plain_tt_svd(xp, rng, shape, layout):
    tensor = ref.planted(rng, shape, 6, "complex128", noise=0.3)[0]
    if layout == "rolled":
        tensor = np.moveaxis(np.moveaxis(tensor, 0, -1).copy(), -1, 0)
    fit = pa.tensor_train(xp.put(np.asarray(tensor, order="F" if layout == "F" else "K")), 4)
    assert ref.error(ref.train_dense(ref.tt_svd(tensor, 4)), ref.rebuild(xp, fit.model)) < 1e-10
    assert fit.error == pytest.approx(ref.true_error(xp, tensor, fit))


def test_ranks_with_or_without_the_ends(rng):
    tensor = rng.normal(size=(5, 5, 5))
    for rank in ([2, 3], (1, 2, 3, 1), np.array([2, 3])):
        assert pa.tensor_train(tensor, rank).model.rank == (1, 2, 3, 1)
    with pytest.raises(ValueError, match="first and last rank"):
        pa.tensor_train(tensor, (2, 2, 2, 2))
