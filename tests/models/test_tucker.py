import numpy as np
import pytest

import polyad as pa
import reference as ref


@pytest.mark.parametrize("error", [1e-2, 1e-12])
def test_rounding_with_oblique_factors(xp, rng, error):
    core = ref.graded(rng, (14, 13, 12), "complex128") * 1e200
    factors = [rng.normal(size=(20, 14)), None, rng.normal(size=(9, 12))]
    model = pa.TuckerTensor(xp.put(core), [f if f is None else xp.put(f) for f in factors])
    found = model.rounded(error=error)
    assert ref.error(ref.tucker_dense(core, factors), ref.rebuild(xp, found)) <= error
    assert found.n_parameters < model.n_parameters
    assert model.rounded((3, 2)).rank == (3, 13, 2)


@pytest.mark.parametrize("factors", [[np.ones((4, 2))], [np.ones((4, 2)), np.ones((4, 2))]])
def test_bad_parts(factors):
    with pytest.raises(ValueError, match=r"a core of shape \(2, 3\)"):
        pa.TuckerTensor(np.ones((2, 3)), factors)
