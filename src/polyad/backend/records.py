"""Frozen records of arrays, which compiled functions can take and return."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, dataclass_transform

Array: TypeAlias = Any
"""An array of any library that follows the array API."""

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

RECORDS: dict[type, tuple[str, ...]] = {}
"""Every class made by `record`, with the names of its static fields."""

RECORD_LISTENERS: list[Callable[[type], None]] = []
"""Functions that are told of each new record class, for libraries that trace through records."""


def static(**options: Any) -> Any:
    """Declare a field of a record that is hashable, and fixed when a step is compiled."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose instances can be passed to compiled functions."""
    inherits_repr = cls.__repr__ is not object.__repr__ and not dataclasses.is_dataclass(cls)
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=not inherits_repr)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    RECORDS[cls] = tuple(field.name for field in fields if field.metadata.get("static"))
    for listener in RECORD_LISTENERS:
        listener(cls)
    return cls


def replaced(instance: T, **fields: Any) -> T:
    """Return a copy of a record, with some fields replaced by values that need no checks."""
    copy = object.__new__(type(instance))
    vars(copy).update(vars(instance), **fields)
    return copy


def map_arrays(function: Callable[[Array], Any], tree: Any) -> Any:
    """Apply a function to every array within nested records, tuples, lists and dictionaries."""
    kind = type(tree)
    if hasattr(kind, "dtype") and not hasattr(kind, "__dataclass_fields__"):
        return function(tree)
    if isinstance(tree, tuple | list):
        parts: Any = [map_arrays(function, part) for part in tree]
        return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
    if kind is dict:
        # In the order of the keys, so that equal dictionaries give their arrays in one order.
        parts = {key: map_arrays(function, tree[key]) for key in sorted(tree)}
        return {key: parts[key] for key in tree}
    if kind in RECORDS:
        free = {name: part for name, part in vars(tree).items() if name not in RECORDS[kind]}
        return replaced(tree, **map_arrays(function, free))
    return tree


def arrays_in(tree: Any) -> list[Array]:
    """Return the arrays within a tree."""
    found: list[Array] = []
    map_arrays(found.append, tree)
    return found


def with_arrays(tree: T, arrays: Iterable[Array]) -> T:
    """Return a tree with its arrays replaced, in the order of `arrays_in`."""
    supply = iter(arrays)
    return map_arrays(lambda _: next(supply), tree)  # type: ignore[no-any-return]


def zip_arrays(function: Callable[..., Array], first: T, *others: T) -> T:
    """Apply a function to the arrays at each place of trees with one structure."""
    groups = zip(*map(arrays_in, (first, *others)), strict=True)
    return with_arrays(first, itertools.starmap(function, groups))
