"""A masked training step of model=small, against the plain model, and as a share of the matmul rate.

Both sides have the same weights, batch, dropout rate, optimizer, precision and process settings, and apply the
head to the scored positions only.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from babylm.models.base import BIDIRECTIONAL
from babylm.models.cpu import tune_cpu
from babylm.models.gpt_bert import GptBert
from babylm.tokenization.vocabulary import Vocabulary
from babylm.training.optimizers.lamb import Lamb
from benchmarks.harness import Figure, device, race, show
from benchmarks.reference_model import ReferenceModel

SMALL = GptBert(layers=12, width=384, heads=6, feed_forward=1280)
VOCABULARY = Vocabulary(size=8192, bos_id=1, eos_id=2, pad_id=3, mask_id=4, special_ids=(0, 1, 2, 3, 4))
MASK_RATE = 0.15


def _stepper(model: nn.Module, logits: Callable[[], Tensor], targets: Tensor) -> Callable[[], None]:
    optimizer = Lamb(lr=1e-3).build(model)

    def step() -> None:
        with torch.autocast(device(), torch.bfloat16, enabled=device() == "cuda"):
            loss = F.cross_entropy(logits().float(), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _step_flops(rows: int, length: int, scored: int) -> int:
    """The products that babylm's step makes, forward and backward, less those for relative positions."""
    width, tokens = SMALL.width, rows * length
    everywhere = 3 * width**2 + 2 * length * width
    after_attention = 2 * width**2 + 3 * width * SMALL.feed_forward
    # Without a compiler, the last layer finishes only the scored positions.
    finished = (SMALL.layers - 1) * tokens + (tokens if device() == "cuda" else scored)
    head = scored * (width**2 + width * VOCABULARY.size)
    return 6 * (SMALL.layers * tokens * everywhere + finished * after_attention + head)


def matmul_rate() -> float:
    size, dtype = (8192, torch.bfloat16) if device() == "cuda" else (2048, torch.float32)
    matrix = torch.randn(size, size, device=device(), dtype=dtype)
    # The best of several tries, since it stands for a limit.
    seconds = min(race(lambda: matrix @ matrix.T, rounds=3)[0] for _ in range(5))
    return 2 * size**3 / seconds


def _compare(rows: int, length: int, target: float) -> Iterator[Figure]:
    torch.manual_seed(0)
    on_gpu = device() == "cuda"
    ours = SMALL.build(VOCABULARY, length, attention=BIDIRECTIONAL).to(device())
    plain = ReferenceModel(ours.pretrained.state_dict(), SMALL.layers, SMALL.heads, SMALL.dropout)
    ids = torch.randint(5, VOCABULARY.size, (rows, length), device=device())
    positions = torch.randperm(ids.numel(), device=device())[: int(MASK_RATE * ids.numel())].sort().values
    targets = ids.flatten()[positions]

    with torch.no_grad():
        first_row = positions[positions < length]
        found, expected = ours.eval()(ids[:1], None, False, first_row), plain.eval()(ids[:1], False, first_row)
    torch.testing.assert_close(found, expected, rtol=0, atol=5e-3)

    if on_gpu:
        ours.compile_body()
    fast, slow = race(
        _stepper(ours.train(), lambda: ours(ids, None, False, positions), targets),
        _stepper(plain.train(), lambda: plain(ids, False, positions), targets),
        rounds=20 if on_gpu else 2,
        warmup=3 if on_gpu else 1,
    )
    shape = f"`model=small`, {rows} rows of {length}"
    detail = f"{fast * 1e3:,.0f} ms against {slow * 1e3:,.0f} ms"
    yield Figure(f"Training step, {shape}", slow / fast, detail, at_least=target)
    reached, rate = _step_flops(rows, length, len(positions)) / fast, matmul_rate()
    detail = f"{reached / 1e9:,.0f} of {rate / 1e9:,.0f} GFLOP/s"
    yield Figure(f"Share of the matmul rate, {shape}", 100 * reached / rate, detail, unit="%")


def measure() -> Iterator[Figure]:
    tune_cpu()
    yield from _compare(16, 128, target=2)
    yield from _compare(8, 256, target=5)


if __name__ == "__main__":
    show(measure())
