"""Makes teachers of models, after checking that they can teach this objective."""

from collections.abc import Sequence

from babylm.errors import require
from babylm.evaluation.passes import usable_length
from babylm.lineage.pretrained import OtherModel
from babylm.models.adapter import Adapter
from babylm.models.base import BIDIRECTIONAL, CAUSAL, LanguageModel
from babylm.models.gpt_bert import GptBertLanguageModel
from babylm.models.heads import GPT_BERT, PLAIN
from babylm.models.plain import PlainLanguageModel
from babylm.objectives.base import Objective, backend_of
from babylm.objectives.distillation import Teacher, Teachers
from babylm.objectives.mtp import Mtp
from babylm.objectives.prediction import TokenObjective


def as_network(other: OtherModel) -> tuple[LanguageModel, frozenset[str]]:
    """The model as training calls one, and the kinds of attention that it has learnt."""
    model, backend = other.loaded.model, other.loaded.backend
    require(backend != "rtd", f"{other} spots replaced tokens, and gives no probabilities of tokens.")
    attention = CAUSAL if backend == "causal" else BIDIRECTIONAL
    if model.config.model_type not in (GPT_BERT, PLAIN):
        adapter = Adapter(model, causal=backend == "causal")
        adapter.narrows = False
        return adapter, attention
    if backend == "mntp":
        # An export of the first releases does not tell, and most are hybrids.
        could = getattr(model.config, "attention_kinds", CAUSAL | BIDIRECTIONAL)
        attention = frozenset(other.history[-1].attention or could)
    return (GptBertLanguageModel if model.config.model_type == GPT_BERT else PlainLanguageModel)(model), attention


def gather_teachers(others: Sequence[OtherModel], objective: Objective, alpha: float, temperature: float) -> Teachers:
    name = type(objective).__name__
    require(
        type(objective).loss is TokenObjective.loss and not isinstance(objective, Mtp),
        f"distill.teachers cannot teach the objective {name}, whose predictions are not theirs. "
        "Choose clm, mlm, mntp or gpt_bert, or a subclass that leaves `loss` as it is.",
    )
    members = []
    for other in others:
        network, attention = as_network(other)
        require(
            attention & objective.attention,
            f"{other} has learnt only {min(attention)} attention, which the objective {name} never uses.",
        )
        config = network.pretrained.config.get_text_config()
        size = min(config.vocab_size, len(other.loaded.tokenizer))
        members.append(
            Teacher(network, attention, int(other.loaded.backend == "mntp"), size, usable_length(network.pretrained))
        )
    for kind in objective.attention:
        require(
            any(kind in teacher.attention for teacher in members),
            f"the objective {name} has {kind} rows, and none of distill.teachers has learnt {kind} attention. "
            "Add such a teacher, or choose another objective.",
        )
    return Teachers(members, int(backend_of(objective) == "mntp"), alpha, temperature)
