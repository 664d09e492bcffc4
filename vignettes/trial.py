# %% [markdown]
# # A log-normal trial, on simulated data
#
# Das & Dey (2007) analyse a trial for osteoarthritis of the knee. Seventy patients had a placebo, a
# low dose or a high dose, and then gave a pain score and a blood marker, TNF. **The data here are
# simulated** in that shape. The true ratios to placebo are 0.55 and 0.35, the marker has no effect,
# and one score has a slipped decimal point.

# %%
import numpy as np
import pandas as pd

from glmbayes import LogNormal, NormalInverseGamma, compare, glm_bayes

rng, codes = np.random.default_rng(2007), np.repeat([0, 1, 2], [23, 24, 23])
trial = pd.DataFrame(
    {
        "arm": pd.Categorical.from_codes(codes, ["placebo", "low", "high"]),
        "tnf": rng.lognormal(4.5, 0.4, 70),
        "pain": 38 * np.array([1, 0.55, 0.35])[codes] * rng.lognormal(0, 0.3, 70),
    },
    index=[f"P{number:02}" for number in range(1, 71)],
)
trial.loc["P42", "pain"] /= 10

# %% [markdown]
# As in the paper, the prior is on each patient's own median and on the variance, and says nothing
# of the treatment. It puts a typical score near 25, give or take a factor of several, and lets
# scores vary by about a third around their own median.

# %%
family = LogNormal(prior=NormalInverseGamma(mu=np.log(25), tau=10, a=2, b=0.2))
fit = glm_bayes("pain ~ arm + log(tnf)", trial, family)
print(fit.check(), fit.influence(), sep="\n\n")
fit.plot_diagnostics()

# %% [markdown]
# The residuals' shape fails its checks, and one patient is the cause. Other rows lie outside the
# 95% interval, as some always do, but only P42 has a tail probability that 70 patients cannot
# explain. In a real trial we would now look at the patient's record. Here we know what it would
# say.

# %%
trial.loc["P42", "pain"] *= 10
fit = fit.update(data=trial)
print(fit.check(), fit.anova(typ=2), fit.summary(exponentiate=True), sep="\n\n")

# %% [markdown]
# The checks pass, and the intervals hold the true ratios. The marker adds nothing, as it should
# not. The paper's closed form pulls every row towards the prior, so its effects are a little
# smaller:

# %%
print(fit.compare_glm())

# %% [markdown]
# ## Does the higher dose do more?
#
# Ask that directly, and not by whether two intervals overlap.

# %%
print(fit.hypothesis("arm[high] < arm[low]", "exp(arm[high]) < 0.5"))
print(fit.adjusted_means("arm"), fit.pairwise_contrasts("arm"), sep="\n\n")
fit.plot_curve("arm")

# %% [markdown]
# The adjusted means are in points of the score. Last, was the log scale right? LOO compares
# families on the same outcome.

# %%
print(compare(fit, fit.update(family="gaussian"), fit.update(family="gamma")))
