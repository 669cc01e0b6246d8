"""Checking samples: rows of features, or tensors that are given whole or flattened."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from polyad.algebra.arguments import as_count
from polyad.algebra.labels import Labels, labels_of
from polyad.data.labelled import aligned
from polyad.data.sparse_tensor import SparseTensor


def unmasked(values: Any) -> Any:
    """Return a masked array with NaN where it is masked. scikit-learn would drop the mask."""
    if not np.ma.is_masked(values):
        return values
    numbers = values.dtype.kind in "biufc"
    return np.where(values.mask, np.nan, values.data if numbers else values.data.astype(object))


def validated(estimator: Any, *arrays: Any, **checks: Any) -> Any:
    """Return `X`, and `y` too if it is given, after scikit-learn's checks."""
    return validate_data(estimator, *map(unmasked, arrays), **checks)


def own_sparse(X: Any) -> Any:
    """Return a sparse copy of a matrix, which lists each entry once and no zeros."""
    X = csr_array(X, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


def _flattened(X: Any) -> tuple[Any, tuple[int, ...] | None]:
    """Return samples as rows, and their shape if they had several modes."""
    X = X.to_dense() if isinstance(X, SparseTensor) else unmasked(X)
    if X is not None and not hasattr(X, "shape"):
        X = np.asarray(X)
    if X is None or len(X.shape) <= 2 or issparse(X):
        return X, None
    count, *shape = X.shape
    return np.asarray(X).reshape(count, math.prod(shape)), tuple(shape)


class TensorEstimator(BaseEstimator):
    """An estimator with a `shape` parameter. Its features are a sample's entries, in C order."""

    shape: Any

    def _sample_shape(self, own: tuple[int, ...] | None) -> tuple[int, ...]:
        if self.shape is None:
            return own or (self.n_features_in_,)
        if np.ndim(self.shape) != 1 or not len(self.shape):
            raise TypeError(f"shape must be the sizes of a sample's modes; got {self.shape!r}")
        shape = tuple(as_count(size, "each size in shape") for size in self.shape)
        if math.prod(shape) != self.n_features_in_ or own not in (None, shape):
            found = own or (self.n_features_in_,)
            raise ValueError(f"shape={shape} does not suit X, whose samples have shape {found}")
        return shape

    def _training(self, X: Any, *y: Any, **checks: Any) -> Any:
        """Return checked tensors, and `y` too if it is given. Remember their shape."""
        rows, own = _flattened(X)
        checked = validated(self, rows, *y, dtype=[np.float64, np.float32], **checks)
        self.shape_, self._was_flat = self._sample_shape(own), own is None
        labels = labels_of(X)
        self._labels = labels and Labels(labels.names, (None, *labels.axes[1:]))
        tensors = (checked[0] if y else checked).reshape(-1, *self.shape_)
        return (tensors, checked[1]) if y else tensors

    def _new(self, X: Any, **checks: Any) -> NDArray[Any]:
        """Return checked tensors of the fitted shape, in the order of any labels."""
        check_is_fitted(self)
        rows, own = _flattened(aligned(X, self._labels, "X", free=0))
        if own not in (None, self.shape_):
            raise ValueError(f"X has samples of shape {own}, but those fitted had {self.shape_}")
        checked: NDArray[Any] = validated(
            self, rows, reset=False, dtype=[np.float64, np.float32], **checks
        )
        return checked.reshape(-1, *self.shape_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
