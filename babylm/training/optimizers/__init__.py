"""Optimizers, each with a recipe that builds it for any model."""
