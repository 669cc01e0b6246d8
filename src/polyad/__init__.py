"""Fast tensor decompositions on NumPy, torch, JAX and CuPy."""

# `__init__.pyi` lists the public names. Each is imported when it is first asked for, so a program
# pays only for the parts that it uses.


def _listed() -> dict[str, str]:
    """Return the module from which the stub imports each name."""
    import ast

    stub = __spec__.loader.get_data(f"{__path__[0]}/__init__.pyi")
    imports = (node for node in ast.parse(stub).body if isinstance(node, ast.ImportFrom))
    return {alias.name: node.module for node in imports for alias in node.names}


_HOMES = _listed()
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    from importlib import import_module, util

    home = _HOMES.get(name, __name__)
    if home != __name__:
        found = getattr(__import__(home, fromlist=[name]), name)
    elif name.isidentifier() and name[0] != "_" and util.find_spec(f"{__name__}.{name}"):
        found = import_module(f"{__name__}.{name}")
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
