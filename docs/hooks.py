"""MkDocs hooks, for the pages that would otherwise repeat the README or the list of names."""

import importlib
import inspect
import itertools
from pathlib import Path

import griffe
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

# The top-level names go on pages by the layer that defines them.
LAYERS = {
    "Fitting": ["methods", "engine"],
    "Models": ["models"],
    "Constraints and losses": ["constraints", "losses"],
    "Data and files": ["data", "io"],
    "Algebra": ["algebra"],
    "Diagnostics and plots": ["diagnostics", "plot"],
    "Theory": ["theory"],
    "Estimators": ["estimators"],
    "Conversions": ["compat"],
    "Errors and warnings": ["errors"],
}
# What models inherit is shown once, and the methods of constraints and losses serve the solvers.
OPTIONS = {
    "Models": "inherited_members: false",
    "Classes to extend": "inherited_members: false",
    "Constraints and losses": "members: false",
}
# These are public, but `import polyad` does not load or list them.
APART = ["polyad.estimators", "polyad.compat"]
IMPORTS = "The examples assume `import numpy as np` and `import polyad as pa`."
BASES = [
    "polyad.constraints.Constraint",
    "polyad.constraints.Regular",
    "polyad.constraints.Penalty",
    "polyad.losses.Loss",
    "polyad.data.implicit.ImplicitTensor",
    "polyad.backend.Backend",
    "polyad.backend.backend_of",
    "polyad.backend.record",
    "polyad.backend.static",
]


class Grouped(griffe.Docstring):
    """A docstring in which names that share a description stay in one entry."""

    def parse(self, *arguments, **options):
        """Return the sections."""
        sections = super().parse(*arguments, **options)
        for section in sections:
            if section.kind.value in ("parameters", "attributes"):
                runs = itertools.groupby(section.value, lambda item: item.description or item.name)
                section.value = [_joined(*run) for _, run in runs]
        return sections


def _joined(first, *others):
    if others:
        first.name, first.value = ", ".join(item.name for item in (first, *others)), None
    if str(first.annotation) == "Any" or (others and first.annotation != others[-1].annotation):
        first.annotation = None
    return first


class Style(griffe.Extension):
    """Tell griffe that a `record` is a dataclass, and how parameters are listed."""

    def on_instance(self, *, obj, **_):
        """Group the parameters."""
        if obj.docstring:
            obj.docstring.__class__ = Grouped

    def on_class_instance(self, *, cls, **_):
        """Rename the decorator."""
        for decorator in cls.decorators:
            if decorator.callable_path.endswith(".record"):
                decorator.value = griffe.ExprName("dataclasses.dataclass")

    def on_attribute_instance(self, *, attr, **_):
        """Rename `static`, which makes a field."""
        if isinstance(attr.value, griffe.ExprCall) and str(attr.value.function) == "static":
            attr.value.function = griffe.ExprName("dataclasses.field")
            attr.value = attr.value if attr.value.arguments else None


def _public(module, path):
    """Yield each public name of a module, and of the modules that it lists, with its object."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from _public(value, f"{path}.{name}")
        else:
            yield f"{path}.{name}", value


def _reference():
    """Return the names on each page, each object under its shortest name, functions first."""
    named = [
        pair for path in ["polyad", *APART] for pair in _public(importlib.import_module(path), path)
    ]
    shortest = {value: path for path, value in sorted(named, key=lambda pair: -len(pair[0]))}
    titles = {layer: title for title, layers in LAYERS.items() for layer in layers}
    pages = {title: [] for title in LAYERS} | {"Models": ["polyad.models.base.Model"]}
    for value in sorted(shortest, key=lambda each: (inspect.isclass(each), shortest[each])):
        path = shortest[value]
        if not value.__doc__:
            raise PluginError(f"{path} has no docstring")
        title = titles[value.__module__.split(".")[1]]
        pages["Algebra" if title == "Models" and inspect.isfunction(value) else title].append(path)
    return pages | {"Classes to extend": BASES}


def _address(title):
    return f"reference/{title.lower().replace(' ', '-')}.md"


def on_config(config):
    """Put the reference at the end of the navigation."""
    config.nav.append({"Reference": [_address(title) for title in _reference()]})


def on_files(files, config):
    """Add the home page and the reference."""
    readme = (Path(config.docs_dir).parent / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    for title, paths in _reference().items():
        options = f"\n    options: {{{OPTIONS.get(title, '')}}}"
        content = "\n\n".join([f"# {title}", IMPORTS, *(f"::: {path}{options}" for path in paths)])
        files.append(File.generated(config, _address(title), content=content))
