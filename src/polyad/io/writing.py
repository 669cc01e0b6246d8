"""Writing data and factors for other programs."""

import contextlib
import csv
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from polyad.algebra.arguments import as_floating
from polyad.algebra.labels import Labels, axis_of
from polyad.backend import backend_of
from polyad.data.labelled import dense_values, unlabelled
from polyad.data.sparse_tensor import SparseTensor, as_sparse
from polyad.engine.files import as_path, replacing
from polyad.engine.fit import Fit
from polyad.errors import needing
from polyad.io.reading import suffix_of
from polyad.models.base import Model
from polyad.models.cp import CPTensor
from polyad.models.tucker import TuckerTensor

_EXCEL_ROWS, _EXCEL_COLUMNS = 2**20, 2**14


def _on_host(content: Any) -> Any:
    array = as_floating(dense_values(content), "data")
    return backend_of(array).to_numpy(array)


def _write_tns(file: IO[str], content: Any) -> None:
    sparse = as_sparse(content)
    if sparse is None:
        array = _on_host(content)
        holes = np.isnan(array).any()
        listed = ~np.isnan(array) if holes else array != 0
        unlisted = "missing" if holes else "zero"
        sparse = SparseTensor(np.argwhere(listed), array[listed], array.shape, unlisted)
    if np.iscomplexobj(sparse._values):
        raise TypeError("a .tns file cannot hold complex numbers; write a .mat file")
    notes = {
        "shape": " ".join(map(str, sparse.shape)),
        "entries": sparse.nnz,
        "unlisted": sparse.unlisted,
    }
    file.writelines(f"# polyad {name}: {note}\n" for name, note in notes.items())
    line = "{} " * sparse.ndim + "{!r}\n"
    for start in range(0, sparse.nnz, 2**16):
        part = slice(start, start + 2**16)
        columns = [(column[part] + 1).tolist() for column in sparse._columns]
        file.write("".join(map(line.format, *columns, sparse._values[part].tolist())))


def _cell_array(items: Any, columns: int = 1) -> Any:
    cells = np.full((len(items), columns), "", object)
    for at, item in enumerate(items):
        cells[at, 0] = item
    return cells


def _matlab_fields(content: Any) -> dict[str, Any]:
    """Return the fields that the Tensor Toolbox's constructors take."""
    if isinstance(content, CPTensor):
        return {"lambda": content.weights, "u": _cell_array(content.factors)}
    if isinstance(content, TuckerTensor):
        pairs = zip(content.factors, content.shape, strict=True)
        factors = [np.eye(size) if factor is None else factor for factor, size in pairs]
        return {"core": content.core, "u": _cell_array(factors)}
    if isinstance(content, Model):
        return {"parts": _cell_array(content.arrays)}
    if (sparse := as_sparse(content)) is None:
        return {"data": _on_host(content)}
    subs, size = np.stack(sparse._columns, axis=1) + 1.0, np.array([sparse.shape], float)
    return {"subs": subs, "vals": sparse._values, "size": size, "unlisted": sparse.unlisted}


def _write_mat(file: IO[bytes], content: Any, labels: Labels | None) -> None:
    from scipy.io import savemat

    fields: Any = _matlab_fields(content)
    if labels is not None:
        numbers = [a is not None and a.dtype.kind in "iuf" for a in labels.axes]
        pairs = list(zip(labels.axes, numbers, strict=True))
        texts = ["" if a is None or n else _cell_array(a.astype(str).tolist()) for a, n in pairs]
        fields |= {"title": _cell_array(labels.names, 2), "label": _cell_array(texts, 2)}
        fields["axisscale"] = _cell_array([a if n else "" for a, n in pairs], 2)
    savemat(
        file,
        {"X": fields.get("data") if len(fields) == 1 and "data" in fields else fields},
        oned_as="column",
    )


def _tables(model: Model) -> Iterator[tuple[str, list[Any], Any]]:
    """Yield the name, the labels of the rows and the numbers of each part of a model."""
    if isinstance(model, CPTensor):
        yield "weights", ["weight"], model.weights[None, :]
    if isinstance(model, TuckerTensor):
        rows = [" ".join(map(str, index)) for index in np.ndindex(model.rank[:-1])]
        yield "core", rows, model.core.reshape(len(rows), -1)
    for mode, size in enumerate(model._sizes):
        if (factor := model._factor(mode)) is not None:
            name, axis = axis_of(model.labels, mode, size)
            yield name, (axis if axis.dtype.kind in "biuf" else axis.astype(str)).tolist(), factor


def _inert(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    risky = isinstance(cell, str) and (
        cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in ("\t", "\r")
    )
    return f"'{cell}" if risky else cell


def _write_delimited(file: IO[str], model: Model, delimiter: str) -> None:
    tables = list(_tables(model))
    width = max(numbers.shape[1] for _, _, numbers in tables)
    # Text is quoted, so that no other delimiter within it can begin a cell.
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["mode", "label", *range(width)])
    for name, labels, numbers in tables:
        padding = [""] * (width - numbers.shape[1])
        rows = zip(labels, numbers.tolist(), strict=True)
        writer.writerows([_inert(name), _inert(label), *row, *padding] for label, row in rows)


def _write_workbook(file: IO[bytes], model: Model) -> None:
    openpyxl, tables = needing("openpyxl", "io"), list(_tables(model))
    if any(n.shape[0] >= _EXCEL_ROWS or n.shape[1] >= _EXCEL_COLUMNS for _, _, n in tables):
        raise ValueError("a factor is larger than a sheet of Excel; write a .csv file")
    book = openpyxl.Workbook(write_only=True)

    def cell(sheet: Any, value: Any) -> Any:
        if not isinstance(value, str | complex):
            return value
        text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", str(value))
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = "s"
        return made

    for name, labels, numbers in tables:
        sheet = book.create_sheet(re.sub(r"[^\w .()-]", "_", name)[:28])
        sheet.append([cell(sheet, name), *range(numbers.shape[1])])
        for label, row in zip(labels, numbers.tolist(), strict=True):
            sheet.append([cell(sheet, value) for value in (label, *row)])
    book.save(file)


def format_for(path: Path, *, model: bool) -> str:
    """Return the suffix of a file, if data or a model can be written to it."""
    suffix = suffix_of(path)
    known = (".mat", ".csv", ".tsv", ".xlsx") if model else (".tns", ".mat")
    if suffix not in known or (path.suffix.lower() == ".gz" and suffix in (".mat", ".xlsx")):
        what = "a model" if model else "data"
        raise ValueError(
            f"cannot write {path}: for {what}, the name must end in {', '.join(known)}"
        )
    if suffix == ".xlsx":
        needing("openpyxl", "io")
    return suffix


def write(path: Any, content: Any) -> None:
    """Write data, or a model's factors, for another program. A failure leaves any old file whole.

    Parameters
    ----------
    path : str or Path
        Data goes to .tns or .mat. A model goes to .mat, or as tables to .csv, .tsv or .xlsx. Text
        is gzipped if the name ends in .gz.
    content : data, model or Fit
        Of a fit, only the model is written; `save` keeps all of it.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pa.write(f"{folder}/x.tns.gz", np.eye(2))
    ...     pa.read(f"{folder}/x.tns.gz").nnz
    2
    """
    path, content = as_path(path), content.model if isinstance(content, Fit) else content
    (content, labels), zipped = unlabelled(content), path.suffix.lower() == ".gz"
    is_model = isinstance(content, Model)
    suffix = format_for(path, model=is_model)
    content = content.single().to("numpy") if is_model else content
    with replacing(path) as file:
        if suffix == ".mat":
            return _write_mat(file, content, labels)
        if suffix == ".xlsx":
            return _write_workbook(file, content)
        with gzip.GzipFile("", "wb", 6, file) if zipped else contextlib.nullcontext(file) as stream:
            # Excel needs a byte-order mark to take a table for UTF-8.
            text = io.TextIOWrapper(stream, "utf-8-sig" if is_model else "utf-8", newline="")
            try:
                if is_model:
                    return _write_delimited(text, content, "," if suffix == ".csv" else "\t")
                return _write_tns(text, content)
            finally:
                text.detach()
