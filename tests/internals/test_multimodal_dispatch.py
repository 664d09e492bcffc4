"""The choice of sampler for a multimodal posterior."""

import numpy as np
import pytest
from sampler_cases import DRAW_COUNT, assert_proportion

from glmbayes import (
    ConvergenceError,
    Normal,
    glm_bayes,
)
from glmbayes.inference import full_data
from glmbayes.inference.samplers import budget, cascade


def test_missed_mode_selects_a_mixture_or_raises(monkeypatch):
    y = np.exp(-10.5) * np.random.default_rng(1).gamma(50, 1 / 50, 14)

    def sample_data_mode_indicators():
        fit = glm_bayes("y ~ 1", {"y": y}, "gamma", coef_prior=Normal(0, 1), draws=DRAW_COUNT)
        return fit.draws["Intercept"] < -9.5

    expected = sample_data_mode_indicators().mean()
    monkeypatch.setattr(full_data, "MAX_MIXTURE_ROWS", 0)
    assert_proportion(sample_data_mode_indicators(), expected)
    monkeypatch.setattr(cascade, "MAX_MIXTURE_DIMENSION", 0)
    monkeypatch.setattr(budget, "MAX_WORK", 0)
    monkeypatch.setattr(budget, "MAX_GRADIENT_COUNT", 50_000)
    with pytest.raises(ConvergenceError, match="several modes"):
        sample_data_mode_indicators()
