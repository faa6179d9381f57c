"""Runs a live model on a test input, and leaves it and the process as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def probe_mode(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients or autocast."""
    modes = [(module, module.training) for module in model.modules()]
    device = next(model.parameters()).device
    try:
        model.eval()
        with (
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        ):
            yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def disturbed(model: nn.Module) -> Iterator[None]:
    """Lend the model noisy copies of its weights, so that no part hides behind an initial zero.

    A copy of the whole model would not do: hooks and closures in it would still read the original.
    """
    generator = torch.Generator().manual_seed(0)
    originals = [(weight, weight.data) for weight in model.parameters() if weight.is_floating_point()]
    try:
        for weight, values in originals:
            noise = torch.randn(values.shape, generator=generator, device="cpu").to(values)
            weight.data = values + noise * (0.02 if values.dim() > 1 else 0.1)
        yield
    finally:
        for weight, values in originals:
            weight.data = values


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether two sets of logits differ by rounding only."""
    if found.shape != expected.shape:
        return False
    # A GPU may multiply float32 with ten bits.
    tolerance = 5e-2 if expected.element_size() < 4 else 1e-4 if expected.device.type == "cpu" else 5e-3
    # The median, because a network may rule a token out with a huge logit.
    scale = max(1.0, float(expected.nan_to_num(0, 0, 0).abs().float().median()))
    return torch.allclose(found.float(), expected.float(), tolerance, tolerance * scale, equal_nan=True)


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}".rstrip(".: ")
