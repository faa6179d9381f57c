"""Randomness as a function of the seed and of what it is for, so that no generator has a state to save."""

import hashlib

import numpy as np


def derive_seed(*parts: int | str) -> int:
    digest = hashlib.sha256("|".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def generator(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))
