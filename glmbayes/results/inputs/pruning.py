"""Reduce the caller's table and objects to what a model uses, so that a pickle leaks no more."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from ...blocks import Source
from ...design import Design
from ...design.data.frames import is_dask, select_columns
from .call import Call
from .checksums import NO_CHECKSUMS


class _Access(NamedTuple):
    key: Any
    is_attribute: bool


type _Path = tuple[_Access, ...]
"""The steps from a name to the part that is used, as in `config["cuts"].low`."""


def prune_call(call: Call, design: Design, source: Source) -> Call:
    """The call with only the columns that the model reads."""
    if is_dask(call.data):
        data = source.data  # type: ignore[attr-defined]
    else:
        series, labels = select_columns(call.data, call.locate_used_columns(design))
        data = pd.DataFrame(series, labels, copy=False)
    return replace(call, data=data, is_pruned=True, checksums=NO_CHECKSUMS)


def prune_design(design: Design) -> Design:
    """The design with only those parts of the caller's objects that the formula reads."""
    formula, names = design.spec.formula, design.spec.evaluator.load_captured()
    paths: dict[str, list[_Path]] = {}
    for expression in (formula.response, *formula.factors, *formula.offsets):
        for name, path in _find_paths(ast.parse(expression), names):
            paths.setdefault(name, []).append(path)
    evaluator = design.spec.evaluator
    captured = {
        name: _prune_value(value, paths.get(name, [])) if value is names[name] else value
        for name, value in evaluator.captured.items()  # a module is stored by name
    }
    evaluator = replace(evaluator, captured=captured)
    return replace(design, spec=replace(design.spec, evaluator=evaluator))


def _find_paths(
    node: ast.AST, names: Mapping[str, object], path: _Path = ()
) -> Iterator[tuple[str, _Path]]:
    """Each use of a name within `node`, whose own value is accessed by `path`."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(name):
            yield name, path
        case ast.Attribute(owner, attribute):
            yield from _find_paths(owner, names, (_Access(attribute, True), *path))
            return
        case ast.Subscript(owner, key) | ast.Call(ast.Attribute(owner, "get"), [key], []):
            with suppress(KeyError, TypeError, ValueError):  # the key is not a hashable constant
                value = names[key.id] if isinstance(key, ast.Name) else ast.literal_eval(key)
                hash(value)
                yield from _find_paths(owner, names, (_Access(value, False), *path))
                children = [key]
    for child in children:
        yield from _find_paths(child, names)


def _prune_value(value: Any, paths: list[_Path]) -> object:
    """An object that gives the same result for each path. An empty path needs all of `value`."""
    if not all(paths):
        return value
    branches: dict[_Access, list[_Path]] = {}
    for path in paths:
        branches.setdefault(path[0], []).append(path[1:])
    if all(access.is_attribute for access in branches):
        if any(callable(getattr(value, key, None)) for key, _ in branches):
            return value  # a method needs its object
        parts = {k: _prune_value(getattr(value, k), each) for (k, _), each in branches.items()}
        return SimpleNamespace(parts)
    if any(access.is_attribute for access in branches):
        return value
    pruned = {}
    for (key, _), suffixes in branches.items():
        with suppress(LookupError):  # `get` may name an absent key
            pruned[key] = _prune_value(value[key], suffixes)
    return pruned
