"""The names of a tensor's modes, and the labels along each."""

import dataclasses
import functools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def folded(text: Any) -> str:
    """Return a name as it is compared: without case, outer spaces or typographic variants."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def _as_axis(values: Any, name: str) -> NDArray[Any] | None:
    """Return a private copy, of numbers, times or text."""
    if values is None:
        return None
    axis = np.array(values)
    if axis.ndim != 1:
        raise ValueError(f"the labels of mode {name!r} must be a list; got shape {axis.shape}")
    if axis.dtype.kind not in "biufMmU":
        texts = [v.decode() if isinstance(v, bytes) else str(v) for v in axis.tolist()]
        axis = np.array(texts, str)
    axis.flags.writeable = False
    return axis


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """The `names` of the modes, and their `axes`: for each, an array of labels or None.

    Examples
    --------
    >>> pa.Labelled(np.ones((2, 3)), {"site": ["a", "b"], "day": None}).labels["site"].tolist()
    ['a', 'b']
    """

    names: tuple[str, ...]
    axes: tuple[NDArray[Any] | None, ...]

    def __post_init__(self) -> None:
        names = tuple(map(str, self.names))
        if len(set(names)) < len(names) or len(names) != len(self.axes):
            raise ValueError(f"each mode needs a name of its own, and an axis or None; got {names}")
        vars(self).update(names=names, axes=tuple(map(_as_axis, self.axes, names)))

    def __getitem__(self, mode: int | str) -> NDArray[Any] | None:
        return self.axes[numbered(mode, self)]  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"Labels({', '.join(map(repr, self.names))})"

    @functools.cached_property
    def _key(self) -> Any:
        return self.names, tuple(a if a is None else (a.dtype, a.tobytes()) for a in self.axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self.names)

    def of_modes(self, modes: Iterable[int]) -> "Labels":
        """Return the labels of some modes."""
        kept = list(modes)
        return Labels(tuple(self.names[m] for m in kept), tuple(self.axes[m] for m in kept))

    def checked(self, shape: Sequence[int]) -> "Labels":
        """Refuse labels that do not suit a shape."""
        sizes = [n if a is None else len(a) for a, n in zip(self.axes, shape, strict=False)]
        if len(self.names) != len(shape) or sizes != list(shape):
            found = {
                n: a if a is None else len(a) for n, a in zip(self.names, self.axes, strict=True)
            }
            raise ValueError(f"labels of the lengths {found} do not suit the shape {tuple(shape)}")
        return self


def labels_of(value: Any) -> Labels | None:
    """Return the labels of our own data or models, or of an xarray DataArray."""
    if hasattr(value, "dims") and hasattr(value, "indexes"):
        if hasattr(value, "data_vars"):
            raise TypeError(f"got a Dataset; choose one of its variables: {list(value.data_vars)}")
        axes = (value[name].values if name in value.coords else None for name in value.dims)
        return Labels(value.dims, tuple(axes))
    labels = getattr(value, "labels", None)
    return labels if isinstance(labels, Labels) else None


def axis_of(labels: Labels | None, mode: int, size: int) -> tuple[str, NDArray[Any]]:
    """Return a mode's name and labels, or else its number and indices."""
    axis = None if labels is None else labels.axes[mode]
    name = f"mode {mode}" if labels is None else labels.names[mode]
    return name, np.arange(size) if axis is None else axis


def numbered(option: Any, labels: Labels | None, keep: Sequence[str] = ()) -> Any:
    """Replace the names of modes by numbers: in a name, nested lists, or a dictionary's keys."""
    if labels is None or (
        isinstance(option, str) and option in keep and option not in labels.names
    ):
        return option
    if isinstance(option, str):
        alike = [at for at, name in enumerate(labels.names) if folded(name) == folded(option)]
        if option not in labels.names and len(alike) != 1:
            raise ValueError(f"there is no mode {option!r}; the modes are {list(labels.names)}")
        return labels.names.index(option) if option in labels.names else alike[0]
    if isinstance(option, Mapping):
        found = {numbered(key, labels, keep): value for key, value in option.items()}
        if len(found) < len(option):
            raise ValueError(f"{list(option)} names a mode twice; list each mode once")
        return found
    if isinstance(option, list | tuple):
        return [numbered(each, labels) for each in option]
    if dataclasses.is_dataclass(option) and hasattr(option, "mode"):
        return dataclasses.replace(option, mode=numbered(option.mode, labels))  # type: ignore[type-var]
    return option
