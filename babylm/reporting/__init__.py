"""Tables, plots and verdicts for runs and sweeps."""
