# %% [markdown]
# # Eliciting a prior
#
# In a study of 79 patients with endometrial cancer, all 13 with neovasculation (`NV`) had a
# high-grade tumour (Heinze & Schemper 2002). The data then put no upper limit on its effect.

# %%
from glmbayes import Beta, Binomial, datasets, glm_bayes

data = datasets.endometrial()
default = glm_bayes("HG ~ NV + PI + EH", data, family="binomial")
print(default.compare_glm())

# %% [markdown]
# There is no MLE. The posterior is finite because the prior limits the effect, so the prior
# deserves thought. Few people have an opinion on a log odds ratio, but a clinician can answer this:
# *for any kind of patient in this clinic, between what values does the risk of a high grade lie?*
# Suppose, for illustration, that the answer is "between 5% and 90%, nineteen times in twenty".

# %%
prior = Beta.from_interval(0.05, 0.90)
print(prior)
fit = default.update(family=Binomial(prior=prior))

# %% [markdown]
# That is worth about three patients for each coefficient.
#
# ## Read it back
#
# Before using a prior, show its owner what it implies. Here are the share of high grades in data
# sets that are simulated from the prior, and the prior on the coefficients.

# %%
print(fit.simulate_prior(2000).mean().quantile([0.025, 0.5, 0.975]))
print(fit.induced_prior())
fit.plot_prior(["NV", "PI", "EH"])

# %% [markdown]
# The clinic's overall share is more certain than any one patient's risk, since it averages over
# kinds of patient. The prior is centred on no effect, and allows odds ratios for `NV` up to about
# 20. If the clinician finds that too low, widen the interval and read it back again.
#
# ## How much does it matter?

# %%
print(fit.prior_sensitivity({"Jeffreys": Beta(0.5, 0.5), "firm": Beta.from_interval(0.2, 0.7)}))

# %% [markdown]
# It matters a great deal. The upper end of the interval for `NV` is set by the prior, as it must
# be. The lower end moves far less. The firm prior rules out the very high and very low risks that
# the data show, and shrinks every effect. Report the result on the scale on which the prior was
# stated, with that range of priors beside it:

# %%
print(fit.adjusted_means("NV"), fit.hypothesis("NV > 0"), sep="\n\n")
