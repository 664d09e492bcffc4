"""Families, links and priors, each as the call of a public class that constructs it."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from .. import families, priors
from ..errors import InputError, StorageError
from ..families import Family, Link, Power
from ..families.censored.families import CensoredGaussian, CensoredLogNormal
from ..families.conditional import ConditionalLogit
from ..priors import CoefficientPrior, Dirichlet
from ..priors.rows import ScaledColumn
from .values import Record

_CLASSES: dict[str, type] = {
    name: value
    for module in (families, priors)
    for name in module.__all__
    if isinstance(value := getattr(module, name), type)
    and (module is priors or issubclass(value, Family | Power))
}
"""All that a file can construct. Public names and their parameters never change."""
_DERIVED_FAMILIES: dict[type, str] = {
    ConditionalLogit: "Binomial",
    CensoredGaussian: "Gaussian",
    CensoredLogNormal: "LogNormal",
}
"""A formula derives these from public families, and a user may pass them on as `fit.family`."""


def encode_argument(value: Any) -> object:
    """A family, link or prior, a dict of them, or a plain value."""
    name = _DERIVED_FAMILIES.get(type(value), type(value).__name__)
    if _CLASSES.get(name) is type(value) or type(value) in _DERIVED_FAMILIES:
        arguments = _get_arguments(value)
        return {"type": name, "arguments": {k: encode_argument(v) for k, v in arguments.items()}}
    if isinstance(value, Link):
        return {"type": "user link", "name": value.name}
    if isinstance(value, Family):
        link, prior = map(encode_argument, (_name_link(value), value.stated_prior))
        return {"type": "user family", "name": value.name, "link": link, "prior": prior}
    if isinstance(value, ScaledColumn):
        return {"type": "scaled column", "name": str(value), "factor": value.factor}
    if isinstance(value, Mapping):
        return {"type": "dict", "items": {k: encode_argument(v) for k, v in value.items()}}
    return list(map(encode_argument, value)) if isinstance(value, list) else value


def _name_link(family: Family) -> str | Link:
    """The link's name if that selects it, and otherwise the link."""
    link = family.link
    return link.name if link.name in family.links and family._find_link(link.name) == link else link


def _get_arguments(value: Any) -> dict[str, object]:
    """Each parameter of a constructor is kept as the attribute of the same name."""
    if isinstance(value, Dirichlet):
        by_level = dict(zip(value.labels, value.alpha, strict=False))
        return {"alpha": by_level or list(value.alpha)}
    arguments = {
        name: getattr(value, "stated_prior" if name == "prior" else name)
        for name, parameter in inspect.signature(type(value)).parameters.items()
        if parameter.kind is not parameter.VAR_POSITIONAL
    }
    if "link" in arguments:
        arguments["link"] = _name_link(value)
    if isinstance(value, CoefficientPrior):
        for name, labels in getattr(value, "labels", {}).items():
            arguments[name] = dict(zip(labels, arguments[name], strict=True))
    return arguments


def decode_argument(record: Any, link: Link | None = None) -> Any:
    """`link` replaces a link that the user defined."""
    match record:
        case list():
            return list(map(decode_argument, record))
        case {"type": "dict"}:
            return {key: decode_argument(item) for key, item in record["items"].items()}
        case {"type": "scaled column"}:
            return ScaledColumn(record["name"], record["factor"])
        case {"type": "user link", "name": name} if getattr(link, "name", None) == name:
            return link
        case {"type": "user link" | "user family" as kind, "name": name}:
            raise InputError(
                f"The {kind[5:]} {name!r} is not part of glmbayes, and a file holds no code. "
                f"Pass it to load() as {kind[5:]}=."
            )
        case {"type": name} if name not in _CLASSES:
            raise StorageError(f"This version has no family or prior {name!r}. Upgrade glmbayes.")
        case {"type": name}:
            arguments = {k: decode_argument(v, link) for k, v in record["arguments"].items()}
            if name == "Dirichlet":
                return Dirichlet(arguments["alpha"])
            return _CLASSES[name](**{k: _label_matrix(v) for k, v in arguments.items()})
    return record


def _label_matrix(value: object) -> object:
    """A covariance matrix is stored as its rows by coefficient."""
    if isinstance(value, dict) and all(map(np.ndim, value.values())):
        return pd.DataFrame(list(value.values()), list(value), list(value))
    return value


def decode_family(record: Record, family: Family | None, link: Link | None) -> Family:
    """The stored family, or else the user's `family` once it is found to match."""
    if family is None:
        return decode_argument(record, link)
    if encode_argument(family) != record:
        raise InputError(
            f"family={family!r} is not the family that was fitted, with its link and prior: "
            f"{record}."
        )
    with suppress(InputError):  # the record decides, unless it lacks the user's class
        return decode_argument(record, family.link)
    return family
