"""`check=true`: tries the configured parts on a few rows of random tokens, before any long work."""

import copy
import math
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from babylm.cache import cached, fingerprint
from babylm.console import note
from babylm.errors import UserError, require
from babylm.hf.save import blueprint, require_faithful, write_export
from babylm.masking.base import Masker
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.models.base import Architecture, LanguageModel
from babylm.objectives.base import NO_TARGET, Examples, Objective, Scoring, Step, backend_of, build_model, examples_of
from babylm.seeds import derive_seed, generator
from babylm.tokenization.bpe import SPECIAL_TOKENS, train_bpe
from babylm.tokenization.folder import FOLDER_VERSION, whole_vocabulary, write_tokenizer
from babylm.tokenization.vocabulary import Vocabulary
from babylm.tokenization.word_counts import count_words
from babylm.training.optimizers.recipe import OptimizerRecipe

# How a check ends if it does not pass, and what counts as a difference between logits.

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


# A small tokenizer for the checks, which do not wait for the user's corpus.

_TEXT = "The children were walking home. They weren't unhappy, and their mother was waiting there with the dog."
_SIZE = 288


def small_tokenizer(cache_root: Path) -> Path:
    def build(draft: Path) -> None:
        write_tokenizer(draft, train_bpe(count_words([_TEXT]), None, _SIZE), SPECIAL_TOKENS, None)

    return cached(cache_root, "tokenizers", fingerprint(FOLDER_VERSION, "checking", _TEXT, _SIZE), build)


# The configured parts, set up on a few rows of random tokens.

ROWS = 4
_LENGTH = 16
# The length of the imagined run in which an objective shows its kinds of step.
_STEPS = 256
_MOST_KINDS = 6


class Trial:
    def __init__(
        self,
        objective: Objective,
        masker: Masker,
        rate: float,
        architecture: Architecture,
        vocabulary: Vocabulary,
        max_seq_len: int,
        seed: int,
    ) -> None:
        # Copies, because the checks change weights and set the masker up for another vocabulary.
        self.objective, self._masker = copy.deepcopy((objective, masker))
        self.vocabulary, self.length = vocabulary, min(_LENGTH, max_seq_len)
        self._rate, self._seed, self._corruption = rate, seed, Corruption(vocabulary)
        self._ordinary = torch.tensor([id_ for id_ in range(vocabulary.size) if id_ not in vocabulary.special_ids])
        self._masker.setup(torch.full((vocabulary.size,), 100), rate)
        self.reseed("weights")
        self.model, own = build_model(self.objective, architecture, vocabulary, max_seq_len)
        self.trained = nn.ModuleDict({"model": self.model, "objective": own})
        self._initial = copy.deepcopy(self.trained.state_dict())

    def reseed(self, *purpose: int | str) -> None:
        torch.default_generator.manual_seed(derive_seed(self._seed, "check", *purpose))

    def reset(self) -> None:
        """Give the weights with which a run starts, in eval mode."""
        self.trained.load_state_dict(self._initial)
        self.trained.eval().zero_grad()
        self.reseed("reset")

    @torch.no_grad()
    def disturb(self) -> None:
        """Weights that start at zero would hide leaks, and hold back the gradients of others."""
        for weight in self.trained.parameters():
            if weight.requires_grad and weight.numel():
                inputs = weight[0].numel() if weight.ndim >= 2 else 1
                weight.add_(torch.randn_like(weight), alpha=min(0.1, 0.5 * inputs**-0.5))

    def tokens(self, rows: int = ROWS) -> Tensor:
        """No token repeats until the vocabulary is used up, so that a small batch has one right answer everywhere."""
        order = torch.from_numpy(generator(self._seed, "check", "tokens").permutation(len(self._ordinary)))
        tokens = self._ordinary[order[torch.arange(rows * self.length) % len(order)]].view(rows, -1)
        tokens[0, 0] = self.vocabulary.bos_id
        return tokens

    def changed(self, tokens: Tensor, where: Tensor) -> Tensor:
        """With another ordinary token wherever `where` is true."""
        following = self._ordinary[torch.searchsorted(self._ordinary, tokens, right=True) % len(self._ordinary)]
        return torch.where(where, following, tokens)

    def examples(self, tokens: Tensor, number: int) -> Examples:
        # A part that draws from torch's generator then repeats itself too.
        self.reseed("step", number)
        noise = Noise(tokens, self._seed, number)
        step = Step(tokens, None, number, _STEPS, self._rate, noise, self._masker, self._corruption)
        return examples_of(self.objective, step)

    def loss(self, examples: Examples) -> Tensor:
        """What a training step minimises."""
        result, counts = self.objective.loss(self.model, examples, Scoring()), examples.counts().clamp(min=1)
        return (result.losses * torch.tensor(self.objective.weights) / counts).sum() + result.penalty / counts[0]

    @cached_property
    def steps(self) -> list[int]:
        """For each kind of step, the number of the one with most targets."""
        tokens, best = self.tokens(), dict[tuple, tuple[int, int]]()
        for number in range(_STEPS):
            examples = self.examples(tokens, number)
            if count := int((examples.targets != NO_TARGET).sum()):
                kind = _kind(tokens, examples)
                best[kind] = max(best.get(kind, (0, 0)), (count, number))
        if not best:
            raise Fault(f"none of {_STEPS} steps with rows of {self.length} tokens has a target")
        return [number for _, number in best.values()][:_MOST_KINDS]

    @cached_property
    def networks(self) -> list[LanguageModel]:
        """The exported one first."""
        exported = self.objective.exported(self.model)
        others = (part for part in self.model.modules() if isinstance(part, LanguageModel) and part is not exported)
        return [exported, *others]

    @cached_property
    def predictor(self) -> LanguageModel:
        """The network that predicts the targets. In replaced token detection it is not the exported one."""
        examples = self.examples(self.tokens(), self.steps[0])
        for network in self.networks:
            if predictions(network, examples, examples.targets != NO_TARGET).shape[1] >= self.vocabulary.size:
                return network
        return self.networks[0]


@torch.no_grad()
def predictions(network: LanguageModel, examples: Examples, where: Tensor) -> Tensor:
    """The logits [n, classes] at the positions where `where` is true."""
    return network.logits(examples.for_model(where.flatten().nonzero().flatten()))


def attention_arguments(objective: Objective, rows: int) -> list[bool | Tensor]:
    """Each form of `causal` that the objective's networks must take."""
    if len(objective.attention) == 1:
        return ["causal" in objective.attention]
    return [True, False, torch.arange(rows) % 2 == 1]


def causal_rows(causal: bool | Tensor, rows: int) -> Tensor:
    return torch.as_tensor(causal).expand(rows)


def _kind(tokens: Tensor, examples: Examples) -> tuple:
    """Steps are of one kind if they agree in attention, in masking, in how far targets lie and in their losses."""
    scored = examples.targets != NO_TARGET
    _, predicting, predicted = (examples.targets[:, :, None] == tokens[:, None, :]).nonzero().unbind(dim=1)
    return (
        frozenset(causal_rows(examples.causal, len(scored)).tolist()),
        None if examples.was_masked is None else frozenset(examples.was_masked[scored].tolist()),
        frozenset((predicted - predicting).tolist()),
        tuple((examples.counts() > 0).tolist()),
    )


# A causal position sees no later one, and no row sees another.


def check_causality(trial: Trial) -> None:
    for network in trial.networks:
        for mode in _modes(trial, network):
            # Rows first: the other test changes several at once.
            _check_rows(trial, network, mode)
            _check_later_tokens(trial, network, mode)
    if "causal" not in trial.objective.attention:
        raise NotApplicable("the objective has no causal attention (its rows do not see each other)")


def _modes(trial: Trial, network: LanguageModel) -> Iterator[str]:
    """Batch normalisation leaks in training mode only, which can be tested if the seed fixes the dropout."""
    yield "eval"
    network.train()
    tokens, causal = trial.tokens(), "causal" in trial.objective.attention
    if not largest_move(*(_logits(trial, network, tokens, causal).flatten(0, 1) for _ in range(2))):
        yield "training"
    network.eval()


def _check_rows(trial: Trial, network: LanguageModel, mode: str) -> None:
    # The first row and the last stay, so that a leak in either direction shows.
    tokens, stays = trial.tokens(), torch.zeros((ROWS, trial.length), dtype=torch.bool)
    stays[[0, -1]] = True
    for causal in attention_arguments(trial.objective, ROWS):
        before, after = (_logits(trial, network, ids, causal) for ids in (tokens, trial.changed(tokens, ~stays)))
        if found := largest_move(before[stays], after[stays]):
            row, position = stays.nonzero()[found[0]].tolist()
            raise Fault(
                f"the logits at position {position} of row {row} move by {found[1]:.2g} "
                f"with the tokens of other rows ({mode} mode)"
            )


def _check_later_tokens(trial: Trial, network: LanguageModel, mode: str) -> None:
    # Row n changes after position n, so that one pass tries every cut.
    rows = trial.length - 1
    tokens, later = trial.tokens(rows), torch.arange(trial.length) > torch.arange(rows)[:, None]
    for causal in attention_arguments(trial.objective, rows):
        blind = ~later & causal_rows(causal, rows)[:, None]
        if not blind.any():
            continue
        before, after = (_logits(trial, network, ids, causal) for ids in (tokens, trial.changed(tokens, later)))
        if found := largest_move(before[blind], after[blind]):
            cut, position = blind.nonzero()[found[0]].tolist()
            mixed = ", causal rows among bidirectional ones" if isinstance(causal, Tensor) else ""
            raise Fault(
                f"the logits at position {position} move by {found[1]:.2g} "
                f"with the tokens after position {cut} ({mode} mode{mixed})"
            )


@torch.no_grad()
def _logits(trial: Trial, network: LanguageModel, tokens: Tensor, causal: bool | Tensor) -> Tensor:
    trial.reseed("dropout")
    return network(tokens, None, causal, None).unflatten(0, tokens.shape)


# Padding changes no logit, on either side and whatever ids stand under it.


@torch.no_grad()
def check_padding(trial: Trial) -> None:
    tokens = trial.tokens()
    # From a full row down to a quarter of one.
    lengths = (trial.length * torch.arange(ROWS, 0, -1) // ROWS).clamp(min=1)
    first = torch.arange(trial.length) < lengths[:, None]
    fillers = {"the padding id": torch.full_like(tokens, trial.vocabulary.pad_id), "other ids": tokens.flip(0)}
    for network in trial.networks:
        for causal in attention_arguments(trial.objective, ROWS):
            rows = zip(tokens, lengths, causal_rows(causal, ROWS).tolist(), strict=True)
            alone = torch.cat([network(row[None, :length], None, flag, None) for row, length, flag in rows])
            for side, real in {"right": first, "left": first.flip(1)}.items():
                for name, filler in fillers.items():
                    padded = filler.masked_scatter(real, tokens[first])
                    logits = network(padded, real, causal, real.flatten().nonzero().flatten())
                    if found := largest_move(alone, logits):
                        row, position = first.nonzero()[found[0]].tolist()
                        raise Fault(
                            f"the logits of token {position} in a row of {int(lengths[row])} move by {found[1]:.2g} "
                            f"when it is padded on the {side} with {name}"
                        )


# No target is visible to the position that predicts it.
#
# A token of the text is changed. Where that changes a target, the logits for this target must stay as they were.

# Corruption leaves a tenth of the chosen tokens in view on purpose. The rest is room for chance.
_MOST_KEPT = 0.2
_ROWS_FOR_SHARE = 512


class _Change(NamedTuple):
    column: int
    examples: Examples
    targets: Tensor  # bool [rows, length]: the targets that changed with the token
    kept: Tensor  # those of them whose token corruption may have left in view


def check_targets(trial: Trial) -> None:
    tokens, tested = trial.tokens(), False
    for number in trial.steps:
        examples = trial.examples(tokens, number)
        scored = examples.targets != NO_TARGET
        before = predictions(trial.predictor, examples, scored)
        causal = causal_rows(examples.causal, len(tokens))
        shares = _shares_kept(trial, number)[causal.long()]
        for change in _changes(trial, tokens, number):
            hidden = change.targets & ~(change.kept & (shares <= _MOST_KEPT)[:, None])
            tested |= bool(hidden.any())
            # Where the model is given the same row as before, as under a mask, the pass can be saved.
            hidden &= (change.examples.inputs != examples.inputs).any(dim=1, keepdim=True) | bool(examples.attached)
            if not hidden.any():
                continue
            after = predictions(trial.predictor, change.examples, scored)
            if found := largest_move(before[hidden[scored]], after[hidden[scored]]):
                row, position = hidden.nonzero()[found[0]].tolist()
                share = f"; {shares[row]:.0%} of the targets stand in the input" if change.kept[row, position] else ""
                raise Fault(
                    f"position {position} predicts the token at {change.column}, and its logits move by "
                    f"{found[1]:.2g} with that token ({'causal' if causal[row] else 'bidirectional'} attention{share})"
                )
    if not tested:
        raise NotApplicable("no target follows from a single token")


def _changes(trial: Trial, tokens: Tensor, number: int) -> Iterator[_Change]:
    """The step again, with each column of tokens changed in turn."""
    before = trial.examples(tokens, number)
    scored = before.targets != NO_TARGET
    for column in range(trial.length):
        after = trial.examples(trial.changed(tokens, torch.arange(trial.length) == column), number)
        # A masker may choose by the token. A row with other masks has other logits, and proves nothing.
        same_masks = ((after.targets != NO_TARGET) == scored).all(dim=1, keepdim=True)
        targets = (after.targets != before.targets) & same_masks
        kept = targets & (before.inputs == tokens)[:, column, None]
        if before.was_masked is not None and before.showed_mask is not None:
            kept &= before.was_masked & ~before.showed_mask
        yield _Change(column, after, targets, kept)


def _shares_kept(trial: Trial, number: int) -> Tensor:
    """The share of targets left in view, in bidirectional rows and in causal ones. Many rows, and no model."""
    kept, targets = torch.zeros((2, 2), dtype=torch.long)
    for change in _changes(trial, trial.tokens(_ROWS_FOR_SHARE), number):
        causal = causal_rows(change.examples.causal, _ROWS_FOR_SHARE).long()
        kept.index_add_(0, causal, change.kept.sum(dim=1))
        targets.index_add_(0, causal, change.targets.sum(dim=1))
    return kept / targets.clamp(min=1)


# Every trainable parameter gets a gradient in some kind of step.

# Experts and layers that are chosen by token or by chance may need several batches to be reached.
_BATCHES = 4
_MOST_NAMED = 5


def check_gradients(trial: Trial) -> None:
    trial.trained.train()
    trainable = {name: weight for name, weight in trial.trained.named_parameters() if weight.requires_grad}
    unreached = list(trainable)
    for batch, tokens in enumerate(trial.tokens(_BATCHES * ROWS).split(ROWS)):
        for number in trial.steps:
            examples = trial.examples(tokens, number)
            trial.reseed("dropout", batch, number)
            if (loss := trial.loss(examples)).requires_grad:
                loss.backward()
        gradients = {name: weight.grad for name, weight in trainable.items() if weight.grad is not None}
        if broken := [name for name, gradient in gradients.items() if not gradient.sum().isfinite()]:
            raise Fault(f"the gradient is not finite for {_some(broken)}")
        unreached = [name for name in unreached if name not in gradients or not gradients[name].any()]
        if not unreached:
            return
    raise Fault(f"no gradient reaches {_some(unreached)}")


def _some(names: list[str]) -> str:
    shown = ", ".join(name.replace(".pretrained.", ".", 1) for name in names[:_MOST_NAMED])
    return shown + (f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else "")


# One batch can be learnt by heart, from the initial weights and with the configured optimizer.

# Judged by the logits: a user's loss may have any floor, or fall while nothing is learnt.
_ENOUGH = 0.8
_MOST_STEPS = 500
# It gives up when the cross-entropy has not fallen by this share in so many steps.
_PROGRESS, _PATIENCE = 0.01, 30


def check_overfitting(trial: Trial, recipe: OptimizerRecipe) -> None:
    trial.reset()
    examples = trial.examples(trial.tokens(), trial.steps[0])
    # In a row of nothing but masks, relative positions cannot tell one target from another.
    scored = (examples.targets != NO_TARGET) & (examples.inputs != trial.vocabulary.mask_id).any(dim=1, keepdim=True)
    if not scored.any():
        raise NotApplicable("the rows that have targets show nothing but masks")
    targets, optimizer = examples.targets[scored], recipe.build(trial.trained)
    losses, lowest, lowest_at = [], math.inf, 0
    for step in range(1, _MOST_STEPS + 1):
        loss = trial.loss(examples)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise Fault(f"the loss is {losses[-1]} in step {step}")
        if not loss.requires_grad:
            raise Fault("the loss depends on no trainable parameter")
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        logits = predictions(trial.predictor, examples, scored)
        right = int((logits.argmax(dim=1) == targets).sum())
        if right >= _ENOUGH * len(targets):
            return
        if (error := float(functional.cross_entropy(logits, targets))) < (1 - _PROGRESS) * lowest:
            lowest, lowest_at = error, step
        elif step - lowest_at >= _PATIENCE:
            break
    raise Fault(
        f"after {len(losses)} steps on one batch, {right} of its {len(targets)} targets are predicted, "
        f"and the loss went from {losses[0]:.3g} to {losses[-1]:.3g}"
    )


# The export, written and loaded again, gives the logits of the live model.


def check_export(trial: Trial, tokenizer_folder: Path) -> None:
    live = trial.objective.exported(trial.model)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            plan = blueprint(live, tokenizer_folder, backend_of(trial.objective))
            require_faithful(plan, live)
            write_export(Path(scratch, "model"), plan, live.pretrained.state_dict(), {}, live=live)
        except UserError as error:
            raise Fault(str(error)) from error


# Runs every check on the configured parts.


def check_parts(
    *,
    objective: Objective,
    masker: Masker,
    rate: float,
    architecture: Architecture,
    optimizer: OptimizerRecipe,
    max_seq_len: int,
    cache_root: Path,
    seed: int,
) -> dict[str, str]:
    """Each check's verdict under "check/<name>". If any fails, one UserError names them after all have run."""
    tokenizer = small_tokenizer(cache_root)
    checks: dict[str, Callable[[Trial], None]] = {
        "targets": check_targets,
        "causality": check_causality,
        "padding": check_padding,
        "gradients": check_gradients,
        "overfitting": partial(check_overfitting, recipe=optimizer),
        "export": partial(check_export, tokenizer_folder=tokenizer),
    }
    verdicts, faults = {}, []
    with torch.random.fork_rng(devices=[]):
        trial = Trial(objective, masker, rate, architecture, whole_vocabulary(tokenizer), max_seq_len, seed)
        for name, check in checks.items():
            key = f"check/{name}"
            trial.reset()
            trial.disturb()
            try:
                check(trial)
                verdicts[key] = "passed"
            except NotApplicable as reason:
                verdicts[key] = f"not applicable: {reason}"
            except Fault as fault:
                verdicts[key] = f"failed: {' '.join(str(fault).split()).rstrip('.')}."
                faults.append(f"{key} {verdicts[key]}")
            note(f"{key}: {verdicts[key]}")
    require(not faults, " ".join(faults))
    return verdicts
