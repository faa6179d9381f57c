"""The kinds of head that a model can have, and the transformers class for each."""

from typing import Any, Literal

Kind = Literal["causal", "masked", "replaced"]
GPT_BERT, PLAIN = "babylm_gpt_bert", "babylm_plain"
KIND_OF_BACKEND: dict[str, Kind] = {"causal": "causal", "mlm": "masked", "mntp": "masked", "rtd": "replaced"}
_CLASS_ENDINGS: dict[Kind, str] = {
    "causal": "ForCausalLM",
    "masked": "ForMaskedLM",
    "replaced": "ForTokenClassification",
}
AUTO_CLASSES: dict[Kind, str] = {kind: f"AutoModel{ending}" for kind, ending in _CLASS_ENDINGS.items()}


def model_class(model_type: str, kind: Kind) -> Any:
    """The class with the head of `kind`, or None if there is none."""
    if model_type == GPT_BERT:
        from babylm.models import modeling_gpt_bert

        return getattr(modeling_gpt_bert, f"GptBert{_CLASS_ENDINGS[kind]}")
    if model_type == PLAIN:
        from babylm.models import modeling_plain

        return getattr(modeling_plain, f"Plain{_CLASS_ENDINGS[kind]}")
    from transformers.models.auto import configuration_auto, modeling_auto

    if model_type not in configuration_auto.CONFIG_MAPPING:
        return None
    classes = getattr(modeling_auto, AUTO_CLASSES[kind])._model_mapping
    config_class = configuration_auto.CONFIG_MAPPING[model_type]
    return classes.get(config_class, None)
