import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import polyad as pa

# Frontal slices I and [[0, 1], [-1, 0]].
WORKED = np.stack([np.eye(2), [[0, 1], [-1, 0]]], axis=2)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (0, [[1, 0, 0, 1], [0, 1, -1, 0]]),
        (1, [[1, 0, 0, -1], [0, 1, 1, 0]]),
        (2, [[1, 0, 0, 1], [0, -1, 1, 0]]),
    ],
)
def test_worked_example(xp, mode, expected):
    assert_array_equal(xp.get(pa.unfold(xp.put(WORKED), mode, order="F")), expected)


def test_worked_example_has_rank_three_over_the_reals(xp):
    factors = np.array([[[1, 0, 1], [0, 1, -1]], [[1, 0, 1], [0, 1, 1]], [[1, 1, 0], [-1, 1, 1]]])
    assert_array_equal(xp.get(pa.CPTensor(None, xp.put(list(factors))).to_dense()), WORKED)


@given(data=st.data(), shape=st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_matricize_places_each_entry_and_fold_undoes_it(xp, data, shape):
    modes = data.draw(st.permutations(range(len(shape))))
    cut, order = data.draw(st.integers(0, len(shape))), data.draw(st.sampled_from("CF"))
    tensor = np.arange(np.prod(shape)).reshape(shape)
    matrix = pa.matricize(xp.put(tensor), modes[:cut], modes[cut:], order=order)
    rows = int(np.prod([shape[mode] for mode in modes[:cut]]))
    assert_array_equal(xp.get(matrix), tensor.transpose(modes).reshape(rows, -1, order=order))
    folded = pa.fold(matrix, modes[:cut], shape, columns=modes[cut:], order=order)
    assert_array_equal(xp.get(folded), tensor)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pa.unfold(WORKED, 3), "mode must be an integer from -3 to 2"),
        (lambda: pa.unfold(WORKED, 1.0), "mode must be"),
        (lambda: pa.unfold(WORKED, 0, order="K"), "order must be one of"),
        (lambda: pa.matricize(WORKED, (0, -3)), "twice"),
        (lambda: pa.matricize(WORKED, 0, (1,)), "columns must list"),
        (lambda: pa.fold(np.ones((4, 2)), 0, (2, 2, 2)), r"unfolds along 0 to \(2, 4\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
