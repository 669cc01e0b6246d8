"""All that a backend for an array library may import."""

from polyad.backend.base import Backend
from polyad.backend.lookup import backend_of, compiled, library_name, sample_of
from polyad.backend.records import (
    RECORD_LISTENERS,
    RECORDS,
    Array,
    Function,
    T,
    arrays_in,
    map_arrays,
    record,
    replaced,
    static,
    with_arrays,
    zip_arrays,
)
from polyad.backend.sparse import Picks
from polyad.backend.tracing import Operator, Surrogate

__all__ = [
    "RECORDS",
    "RECORD_LISTENERS",
    "Array",
    "Backend",
    "Function",
    "Operator",
    "Picks",
    "Surrogate",
    "T",
    "arrays_in",
    "backend_of",
    "compiled",
    "library_name",
    "map_arrays",
    "record",
    "replaced",
    "sample_of",
    "static",
    "with_arrays",
    "zip_arrays",
]
