"""How a check ends if it does not pass, and what counts as a difference between logits."""

from torch import Tensor

# Rounding moves float32 logits by about a millionth of their size, and a leak by a hundredth or more.
_TOLERANCE = 1e-4


class Fault(Exception):
    """Says what was found."""


class NotApplicable(Exception):
    """Says why there is nothing to check."""


def largest_move(before: Tensor, after: Tensor) -> tuple[int, float] | None:
    """Which of the logits [n, classes] differ most, and by how much. None if they differ by rounding only."""
    if not len(before):
        return None
    if not (before.logsumexp(dim=1) + after.logsumexp(dim=1)).isfinite().all():
        raise Fault("the logits are not finite")
    # A model may rule a token out with a huge negative logit, which must not set the scale for the others.
    close = after.isclose(before, rtol=_TOLERANCE, atol=_TOLERANCE * float(before.amax(dim=1).abs().max()))
    move, index = (after - before).abs().masked_fill(close, 0).amax(dim=1).max(dim=0)
    return (int(index), float(move)) if move else None
