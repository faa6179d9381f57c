"""Splits a batch into forward passes with little padding."""

from collections.abc import Sequence


def split_batch(lengths: Sequence[int], pass_cost: int, most_tokens: int) -> list[list[int]]:
    """Groups of row numbers with the fewest padded tokens in all, if a pass costs as much as `pass_cost` of them."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    # For the first n rows in that order: their cost, and where the last group begins.
    best = [(0, 0)]
    for end, row in enumerate(order, 1):
        earliest = max(0, end - max(1, most_tokens // lengths[row]))
        best.append(min((best[i][0] + (end - i) * lengths[row] + pass_cost, i) for i in range(earliest, end)))
    groups, end = [], len(order)
    while end:
        groups.append(order[best[end][1] : end])
        end = best[end][1]
    return groups
