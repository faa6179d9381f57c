"""RecGPT's next-latent loss: from a state and the next token's embedding, predict the next state."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from babylm.objectives.clm import Clm
from babylm.objectives.prediction import Scored
from babylm.tokenization.vocabulary import Vocabulary


class NextLatent(Clm):
    reads_layers = True
    metrics = ("valid/next_latent_loss",)

    def __init__(self, weight: float, inner: int) -> None:
        self.weight, self.inner = weight, inner

    def make_parameters(self, width: int, vocabulary: Vocabulary) -> None:
        sizes = [(2 * width, width), (width, self.inner), (self.inner, self.inner), (self.inner, width)]
        join, up, middle, down = (nn.Linear(*size, bias=False) for size in sizes)
        nn.init.ones_(middle.weight)
        nn.init.zeros_(down.weight)
        self.predictor = nn.Sequential(join, up, nn.GELU(), middle, nn.GELU(), down)
        self.norm = nn.RMSNorm(width)

    def loss_terms(self, scored: Scored) -> dict[str, Tensor]:
        # A position has a target only if the next one is in its row and its document.
        embedded, wanted = (scored.at(scored.layers[n].roll(-1, dims=1)).detach().float() for n in (0, -1))
        state = scored.hidden.float()
        predicted = self.norm(state + self.predictor(torch.cat([state, embedded], dim=1)))
        latent = F.smooth_l1_loss(predicted, wanted, reduction="none").sum(dim=1)
        return {"cross_entropy": scored.cross_entropy, "next_latent": self.weight * latent}
