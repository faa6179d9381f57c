"""Batched beam search. What a row yields never depends on the other rows of its batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from babylm.speech.model import Encoded, JointModel
from babylm.speech.symbols import EOS


class _Decoder:
    """Next-token logits for rows × beam prefixes, from the cache or, as a check on it, from scratch."""

    def __init__(self, model: JointModel, source: Encoded, use_cache: bool) -> None:
        self.model, self.source = model, source
        self.caches = model.start_decoding(source) if use_cache else []

    def logits(self, prefixes: Tensor) -> Tensor:
        if self.caches:
            position = prefixes.shape[1] - 1
            states = self.model.decode_step(prefixes[:, -1], position, self.caches, self.source.padding)
        else:
            beam = len(prefixes) // len(self.source.states)
            source = Encoded(*(part.repeat_interleave(beam, dim=0) for part in self.source))
            states = self.model.decode(source, prefixes)[:, -1]
        return self.model.logits(states)

    def keep(self, rows: Tensor, prefixes: Tensor) -> None:
        shrinks = len(rows) < len(self.source.states)
        if shrinks:
            self.source = Encoded(self.source.states[rows], self.source.padding[rows])
        for cache in self.caches:
            assert cache.past is not None
            cache.past = cache.past[0][prefixes], cache.past[1][prefixes]
            if shrinks:
                cache.source = cache.source[0][rows], cache.source[1][rows]


@torch.no_grad()
def beam_search(
    model: JointModel,
    source: Encoded,
    tags: Tensor,
    limits: Tensor,
    *,
    beam: int,
    length_penalty: float = 1.0,
    banned: Sequence[int] = (),
    use_cache: bool = True,
) -> list[list[int]]:
    """For each row, the ids (no tag, no `</s>`) with the best log-probability / length ** length_penalty.

    tags: int64 [rows], what the decoder starts from. limits: int64 [rows], the most ids to return.
    """
    device, decoder = tags.device, _Decoder(model, source, use_cache)
    results: list[list[int]] = [[] for _ in tags]
    rows = torch.arange(len(tags), device=device)
    best = torch.full((len(tags),), -torch.inf, device=device)
    prefixes = tags[:, None]  # [rows × width, length]; the width starts at 1 and grows to the beam
    scores = torch.zeros(len(tags), 1, device=device)
    while len(rows):
        length, width = prefixes.shape[1], scores.shape[1]
        totals = decoder.logits(prefixes).float().log_softmax(-1).unflatten(0, (-1, width)) + scores[..., None]
        totals[..., list(banned)] = -torch.inf
        ended = totals[..., EOS].clone()
        at_limit = limits < length
        # A prefix may end only where ending is among its row's `beam` best continuations.
        cut = totals.flatten(1).topk(min(beam, totals[0].numel())).values[:, -1:]
        ended = ended.masked_fill((ended < cut) & ~at_limit[:, None], -torch.inf) / length**length_penalty
        ended, ender = ended.max(dim=1)
        for row in (ended > best).nonzero()[:, 0].tolist():
            results[rows[row]] = prefixes[row * width + ender[row], 1:].tolist()
        best = torch.maximum(best, ended)

        totals[..., EOS] = -torch.inf
        scores, choices = totals.flatten(1).topk(min(beam, totals[0].numel()))
        # Counting finished hypotheses instead would let short, poor ones end the search before the good one.
        going = (~at_limit & (scores[:, 0] / length**length_penalty > best)).nonzero()[:, 0]
        parents = (going[:, None] * width + choices[going] // totals.shape[2]).flatten()
        prefixes = torch.cat([prefixes[parents], (choices[going] % totals.shape[2]).view(-1, 1)], dim=1)
        rows, scores, best, limits = rows[going], scores[going], best[going], limits[going]
        decoder.keep(going, parents)
    return results
