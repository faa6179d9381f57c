# Masked diffusion: each row is masked at its own rate, and the masker says which tokens go first.
_target_: babylm.objectives.diffusion.Diffusion
schedule: cosine  # or linear, or bimodal
scoring: pseudo_likelihood  # or bound
draws: 32  # for the bound of each test sentence
