# %% [markdown]
# # A linear model with a prior from an earlier study
#
# Turkan & Ozel (2014) fit a small study with a prior from an earlier one, and ask which rows are
# influential given that prior. We do the same with Brownlee's (1960) 21 days at an ammonia plant.
# For illustration, the last 13 days play the earlier study, and the first 8 the current one.

# %%
from glmbayes import datasets, glm_bayes, side_by_side

days = datasets.stackloss()
formula = "stack_loss ~ Air_Flow + Water_Temp"
earlier = glm_bayes(formula, days.loc[9:])
alone = glm_bayes(formula, days.loc[:8])

# %% [markdown]
# ## The prior
#
# `as_prior()` turns the earlier posterior into `ConjugateNormal(b, V)`, where `b` is its estimate
# and `V` is the inverse of its X'X. Conditions change between studies, so we give it a quarter of
# its weight, as the paper does.

# %%
prior = earlier.as_prior().scaled(1 / 4)
fit = alone.update(coef_prior=prior)
print(fit.summary(), side_by_side(Earlier=earlier, Alone=alone, Both=fit), sep="\n\n")

# %% [markdown]
# The eight days alone can hardly tell the two predictors apart. The prior more than halves their
# SDs. But the earlier slopes are smaller than the current ones, so its weight may matter.

# %%
print(fit.prior_sensitivity({"full weight": earlier, "1/16": prior.scaled(1 / 4)}))

# %% [markdown]
# It moves the estimates by under half an SD, and it decides whether the interval for `Water_Temp`
# includes zero. A report should show this table.
#
# ## Influence, given the prior
#
# Under a conjugate prior, the closed form's measures are Turkan & Ozel's Bayesian ones. A row that
# is alone in its part of the design has less leverage when the earlier study covers that part.

# %%
measures = ["leverage", "gen_cooks_d", "dffits", "hadi"]
print(fit.influence().to_frame()[measures].round(2), fit.influence(), sep="\n\n")
fit.plot_influence("hadi")

# %% [markdown]
# Day 4 leads all three measures. Deleting it moves each slope by about half an SD, which does not
# change the conclusions.

# %%
print(fit.influence().delete(4))
