# %% [markdown]
# # Counts: a failed check, and a better family
#
# Quine counted the days that 146 children in New South Wales were absent from school in a year
# (Aitkin 1978). Counts suggest the Poisson family.

# %%
import matplotlib.pyplot as plt

from glmbayes import NegativeBinomial, compare, datasets, glm_bayes, side_by_side

poisson = glm_bayes("Days ~ Eth + Sex + Age + Lrn", datasets.quine(), family="poisson")
print(poisson.summary(exponentiate=True))

# %% [markdown]
# Every effect looks certain, but the last line warns that it is not. The checks say more.

# %%
print(poisson.check())

# %% [markdown]
# The counts vary over twelve times as much as Poisson counts would, and there are too many zeros.
# Children differ in ways that these four columns do not record. The negative binomial gives each
# child a rate of their own around the fitted one. That makes more zeros too, so we try it first.

# %%
negative = poisson.update(family=NegativeBinomial())
print(negative.check())

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
poisson.plot_check(ax=left).set_title("Poisson")
negative.plot_check(ax=right).set_title("Negative binomial")

# %% [markdown]
# The Poisson replicates bunch around 15 days and miss both ends. The negative binomial's follow the
# data, and it predicts left-out children far better:

# %%
print(compare(poisson, negative))

# %% [markdown]
# ## What changes

# %%
print(side_by_side(Poisson=poisson, NB=negative, exponentiate=True))

# %% [markdown]
# The rate ratios are much the same, but their intervals are about four times as wide on the log
# scale. Only the difference by ethnic group remains clear. Here it is in days a year:

# %%
print(negative.adjusted_means("Eth"), negative.pairwise_contrasts("Eth"), sep="\n\n")
