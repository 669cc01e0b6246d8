"""MATLAB files: arrays, and the objects of the Tensor Toolbox and of DataSet.

Both versions are first seen as one kind of tree: a struct or object is a dictionary, a cell array
an array of objects, and text an array of strings.
"""

import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from polyad.data.sparse_tensor import SparseTensor
from polyad.errors import needing
from polyad.io.variables import Variable, chosen, dataset_values, with_labels
from polyad.models.cp import CPTensor
from polyad.models.tucker import TuckerTensor


def _cells(array: Any, convert: Any) -> Any:
    cells = np.empty(array.shape, object)
    for index in np.ndindex(array.shape):
        cells[index] = convert(array[index])
    return cells


def _from_v5(value: Any) -> Any:
    if hasattr(value, "nnz"):
        return Variable(value.shape, lambda: SparseTensor.from_sparse(value))
    if not isinstance(value, np.ndarray) or type(value).__name__ in (
        "MatlabOpaque",
        "MatlabFunction",
    ):
        return None
    if value.dtype.names:
        fields = value.dtype.names if value.size == 1 else ()
        is_object = {"": True} if hasattr(value, "classname") else {}
        return {name: _from_v5(value[name].item()) for name in fields} | is_object
    if value.dtype.kind in "biufc":
        return Variable(value.shape, lambda: value)
    return _cells(value, _from_v5) if value.dtype == object else value


def _sparse_from_v73(group: Any, path: Path) -> Variable:
    shape = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)

    def read() -> SparseTensor:
        values, rows = (
            _numbers(group[k], path) if k in group else np.empty(0) for k in ("data", "ir")
        )
        counts = np.diff(dataset_values(group["jc"], path).astype(np.int64))
        if counts.sum() != len(rows):
            raise ValueError(f"the columns of {group.name} do not add up")
        return SparseTensor(np.stack([rows, np.arange(shape[1]).repeat(counts)], 1), values, shape)

    return Variable(shape, read)


def _numbers(dataset: Any, path: Path) -> Any:
    values = dataset_values(dataset, path).T
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _from_v73(node: Any, path: Path, parents: tuple[Any, ...] = ()) -> Any:
    if node.id in parents:
        raise ValueError(f"{node.name} contains itself")
    kind, parents = node.attrs.get("MATLAB_class"), (*parents, node.id)
    if "MATLAB_sparse" in node.attrs:
        return _sparse_from_v73(node, path)
    if not hasattr(node, "dtype"):
        own = [
            k
            for k in node
            if k[0] != "#" and type(node.get(k, getlink=True)).__name__ == "HardLink"
        ]
        is_object = {"": True} if kind not in (None, b"struct") else {}
        return {name: _from_v73(node[name], path, parents) for name in own} | is_object
    if "MATLAB_object_decode" in node.attrs:
        return None
    if "MATLAB_empty" in node.attrs:
        shape = tuple(dataset_values(node, path).tolist())
        return Variable(shape, lambda: np.empty(shape), True) if 0 in shape else None
    if kind == b"char":
        rows = np.atleast_2d(dataset_values(node, path).T).astype("<u2")
        return np.array([row.tobytes().decode("utf-16-le") for row in rows])
    if node.dtype == object:
        return _cells(
            dataset_values(node, path).T, lambda ref: _from_v73(node.file[ref], path, parents)
        )
    numeric = node.dtype.names == ("real", "imag") or node.dtype.kind in "biuf"
    return Variable(node.shape[::-1], lambda: _numbers(node, path)) if numeric else None


def _vector(node: Any) -> Any:
    """Return numbers, rows of text or a cell array of text as a list of labels, or None."""
    if isinstance(node, Variable):
        return node.read().ravel() if 0 not in node.shape else None
    if not isinstance(node, np.ndarray) or not node.size:
        return None
    if node.dtype == object:
        texts = np.array([str(_first(each)) for each in node.ravel("F")])
        times = all(re.fullmatch(r"\d{4}-\d\d-\d\d(T[\d:.]+)?", text) for text in texts)
        with contextlib.suppress(ValueError):
            return texts.astype("datetime64") if times else texts
        return texts
    return np.strings.rstrip(node.ravel())


def _first(node: Any) -> Any:
    return "" if (vector := _vector(node)) is None else vector[0]


def _labelled(values: Any, fields: dict[str, Any]) -> Any:
    """Attach a DataSet's titles and axes. Given text and numbers, only the samples take text."""

    def entry(field: str, mode: int, column: int = 0) -> Any:
        cells = fields.get(field)
        if not isinstance(cells, np.ndarray) or cells.ndim < 2 or mode >= len(cells):
            return None
        return cells[mode].ravel("F")[column] if column < cells.shape[1] else None

    modes, axes = range(len(values.shape)), []
    for mode in modes:
        both = [_vector(entry(field, mode)) for field in ("label", "axisscale")][
            :: -1 if mode else 1
        ]
        axes.append(next((axis for axis in both if axis is not None), None))
    names = [_first(entry("title", m)) or _first(entry("axisscale", m, 1)) for m in modes]
    return with_labels(values, list(map(str, names)), axes)


def _object(fields: dict[str, Any]) -> Variable | None:
    """Return a struct or object that stands for one tensor."""
    keys = fields.keys()
    if {"subs", "vals", "size"} <= keys:
        shape = tuple(int(size) for size in _vector(fields["size"]))

        def read() -> Any:
            coords = fields["subs"].read().astype(np.int64).reshape(-1, len(shape)) - 1
            unlisted = str(_first(fields.get("unlisted")) or "zero")
            return SparseTensor(coords, fields["vals"].read().ravel(), shape, unlisted)
    elif "u" in keys and keys & {"lambda", "core"} and isinstance(fields["u"], np.ndarray):
        factors = list(fields["u"].ravel())
        shape = tuple(factor.shape[0] for factor in factors)

        def read() -> Any:
            matrices = tuple(factor.read() for factor in factors)
            if "lambda" in keys:
                return CPTensor(_vector(fields["lambda"]), matrices)
            core = next(_variables("core", fields["core"]))[1].read()
            core = core.to_dense() if isinstance(core, SparseTensor) else core
            return TuckerTensor(core.reshape([each.shape[1] for each in matrices]), matrices)
    elif isinstance(data := fields.get("data"), Variable) and keys & {"", "axisscale"}:
        # MATLAB drops trailing modes of size one, which a tensor remembers.
        shape = tuple(map(int, _vector(fields["size"]))) if "size" in keys else data.shape

        def read() -> Any:
            return data.read().reshape(shape, order="F")
    else:
        return None
    return Variable(shape, lambda: _labelled(read(), fields))


def _variables(name: str, node: Any) -> Iterator[tuple[str, Variable]]:
    if isinstance(node, Variable):
        yield name, node
    elif isinstance(node, dict):
        if name and (whole := _object(node)):
            yield name, whole
        else:
            for field, child in node.items():
                yield from _variables(f"{name}.{field}".lstrip("."), child)
    elif (
        isinstance(node, np.ndarray)
        and node.size
        and all(isinstance(c, Variable) for c in node.flat)
    ):
        yield name, Variable(node.shape, lambda: [cell.read() for cell in node.ravel("F")], True)


def _with_named_axes(array: Any, variables: dict[str, Variable]) -> Any:
    """Attach vectors with names such as EmAx, where each suits one mode alone."""
    if not isinstance(array, np.ndarray) or array.ndim < 3:
        return array
    names: list[Any] = [None] * array.ndim
    for mode, size in enumerate(array.shape):
        named = (name for name in variables if re.search(r"(Ax|_ax|[Aa]xis)$", name))
        suited = [name for name in named if variables[name].shape in ((1, size), (size, 1))]
        names[mode] = suited[0] if len(suited) == 1 == array.shape.count(size) else None
    return with_labels(array, names, [name and _vector(variables[name]) for name in names])


def read_mat(path: Path, variable: str | None = None) -> Any:
    """Return a variable of a MATLAB file. A dot names a field of a struct."""
    from scipy.io import matlab

    def pick(tree: Any) -> Any:
        variables = dict(_variables("", tree))
        return _with_named_axes(chosen(variables, variable, path), variables)

    if matlab.matfile_version(str(path))[0] == 2:
        with needing("h5py", "io").File(path, "r") as file:
            return pick(_from_v73(file, path))
    with warnings.catch_warnings(action="error", category=matlab.MatReadWarning):
        contents = matlab.loadmat(path)
    return pick({name: _from_v5(value) for name, value in contents.items() if name[:2] != "__"})
