# %% [markdown]
# # Repeated measures: a failed check, and a group term
#
# In a two-centre trial, 111 patients with a respiratory illness had a treatment or a placebo
# (Davis 1991). Their status was rated poor or good at baseline, and then at four monthly visits.
# We begin as if the 444 visits were independent.

# %%
from glmbayes import compare, datasets, glm_bayes, side_by_side

trial = datasets.respiratory()
baseline = trial[trial.month == 0].set_index("subject").status
visits = trial[trial.month > 0].assign(baseline=lambda rows: rows.subject.map(baseline))

pooled = glm_bayes("status ~ treatment + baseline + factor(centre) + age + sex", visits, "binomial")
print(pooled.summary(exponentiate=True))

# %% [markdown]
# ## A check for dependence
#
# The model does not know which visits belong together, so its own `check()` cannot test that. We
# count the patients whose status never changed, in the data and in simulated trials.


# %%
def check_unchanged_patients(simulated):
    observed, replicated = (
        (status.groupby(visits.subject).nunique() == 1).sum()
        for status in (visits.status, simulated)
    )
    lower, upper = replicated.quantile([0.025, 0.975])
    print(f"{observed} patients never changed. The model expects {lower:.0f} to {upper:.0f}.")


check_unchanged_patients(pooled.simulate(500))

# %% [markdown]
# The check fails: patients are far more consistent than their covariates explain. A random
# intercept gives each patient a level of their own.

# %%
mixed = pooled.update(". ~ . + (1 | subject)")
print(mixed.summary())

# %% [markdown]
# We repeat the check on new patients, drawn from the fitted population. Simulating the fitted
# patients again would be too easy a test, since their effects were estimated from these visits.

# %%
check_unchanged_patients(mixed.simulate(500, random_effects="marginal"))
print(mixed.check())

# %% [markdown]
# Now the model reproduces it, and predicts a left-out visit much better. Differences between
# patients are more than half of the variance that the covariates leave.

# %%
print(compare(pooled=pooled, mixed=mixed), mixed.icc(), sep="\n\n")
mixed.plot_random_effects()

# %% [markdown]
# Four binary visits say little about any one patient, so the intervals are wide. Together they
# determine the sd well.
#
# ## What changes

# %%
print(side_by_side(Pooled=pooled, Mixed=mixed, exponentiate=True))

# %% [markdown]
# The odds ratio for treatment more than doubles, but it answers another question. The mixed
# model's is for one patient, treated or not; the pooled model's compares two populations. The
# average effect on the probability of a good status is comparable:

# %%
print(pooled.marginal_effects("treatment"), mixed.marginal_effects("treatment"), sep="\n\n")

# %% [markdown]
# Both models estimate a gain of about 24 percentage points. The interval that respects the
# repeated measures is nearly half as wide again. For the population's odds ratio with such an
# interval, fit the pooled model with [`cluster="subject"`](../docs/surveys.md#clusters).
