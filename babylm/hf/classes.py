"""Decides which classes an export of a user's own model offers, and what each is made from."""

from typing import Any

from babylm.errors import require
from babylm.hf.user_code import collect, reference
from babylm.models.base import LanguageModel
from babylm.models.heads import AUTO_CLASSES, GPT_BERT, PLAIN, Kind, model_class

_BODY, _CLASSIFIER = "AutoModel", "AutoModelForSequenceClassification"


def own_code(model: LanguageModel) -> dict[str, Any] | None:
    """The recipe and the files of an export of `model`; None if stock classes make it.

    It also keeps the source of a script's or a notebook's classes on them. So call it before they are sent to
    another process, where that source cannot be found.
    """
    from transformers import PreTrainedModel

    pretrained = model.pretrained
    require(
        isinstance(pretrained, PreTrainedModel),
        f"{type(pretrained).__name__} cannot be exported: `pretrained` has to be a transformers model. "
        "Name a plain nn.Module as model._target_ instead.",
    )
    trained, config = type(pretrained), pretrained.config
    own_classes = dict(getattr(config, "own_classes", {}))
    stock = next((each for each in trained.__mro__ if _is_stock(each)), None)
    require(
        stock,
        f"{trained.__name__} cannot be exported: it extends neither GPT-BERT nor a language model of transformers. "
        "Write it as a plain nn.Module instead.",
    )
    assert stock is not None
    if trained is stock and not own_classes and _is_stock(type(config)):
        return None
    model_type = stock.config_class.model_type  # type: ignore[attr-defined]
    models, others = (_plain if model_type == PLAIN else _extended)(pretrained, model_type)
    recipe = {
        # Under its own type, transformers would load the stock class in silence.
        "model_type": model_type if model_type in (GPT_BERT, PLAIN) else f"babylm_{model_type}",
        "config": reference(type(config)),
        "trained": reference(trained),
        "own_classes": {role: reference(each) for role, each in own_classes.items()},
        "models": {auto: [reference(base) for base in bases] for auto, bases in (models | others).items()},
        "borrow_body": sorted(others) if trained is not stock else [],
    }
    classes = [type(config), trained, type(pretrained.base_model), *own_classes.values()]
    return {"recipe": recipe, "files": collect(recipe, classes)}


def _is_stock(value: type) -> bool:
    return value.__module__.startswith(("transformers.models.", "babylm.models.modeling_"))


_Models = dict[str, list[type]]


def _plain(pretrained: Any, _: str) -> tuple[_Models, _Models]:
    """The classes with the trained head, and those without it."""
    from babylm.models import modeling_plain as modeling

    config = pretrained.config
    kinds: list[Kind] = ["causal" if kind == "causal" else "masked" for kind in config.attention_kinds]
    if isinstance(pretrained, modeling.PlainForTokenClassification):
        kinds = ["replaced"]
    others: _Models = {_BODY: [modeling.PlainModel], _CLASSIFIER: [modeling.PlainForSequenceClassification]}
    return {AUTO_CLASSES[kind]: [model_class(PLAIN, kind)] for kind in kinds}, others if config.hidden_size else {}


def _extended(pretrained: Any, model_type: str) -> tuple[_Models, _Models]:
    import transformers

    from babylm.models import modeling_gpt_bert as modeling

    trained = type(pretrained)
    stock = {auto: model_class(model_type, kind) for kind, auto in AUTO_CLASSES.items()}
    models: _Models = {auto: [trained] for auto, each in stock.items() if each and issubclass(trained, each)}
    others: _Models = {_BODY: [type(pretrained.base_model)]}
    if model_type != GPT_BERT:
        config_class = transformers.CONFIG_MAPPING[model_type]
        classifier = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING.get(config_class, None)
        return models, others | ({_CLASSIFIER: [classifier]} if classifier else {})
    others[_CLASSIFIER] = [modeling.GptBertForSequenceClassification]
    detector = stock.pop(AUTO_CLASSES["replaced"])
    if not issubclass(trained, detector):
        others[AUTO_CLASSES["replaced"]] = [detector]
        # The other attention is stock GPT-BERT's forward on the trained class, unless that has one of its own.
        if any(trained.forward is each.forward for each in stock.values()):
            own = [] if _is_stock(trained) else [trained]
            models = {auto: [each, *own] for auto, each in stock.items()} | models
    return models, others
