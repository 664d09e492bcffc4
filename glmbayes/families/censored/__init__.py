"""Location-scale families for outcomes that may be censored."""

from .base import CensoredFamily
from .families import CensoredGaussian, CensoredLogNormal, Weibull, as_censored

__all__ = ["CensoredFamily", "CensoredGaussian", "CensoredLogNormal", "Weibull", "as_censored"]
