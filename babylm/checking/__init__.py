"""Tests of the configured parts, which take seconds and come before the hours of training."""
