"""A model ready to fit: parameter layout, likelihood, prior and log density."""

from .build import build_model
from .layout import ParameterLayout
from .likelihood import compute_predictors
from .model import Model
from .whitened import LogDensity

__all__ = ["LogDensity", "Model", "ParameterLayout", "build_model", "compute_predictors"]
