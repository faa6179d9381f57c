"""Training under Lightning: modules, optimizers, schedules, the run folder and callbacks."""
