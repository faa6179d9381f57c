"""Lets transformers save and load a model that was not written to its rules.

Exports carry this file, so it imports nothing from babylm.
"""

from typing import Any

import torch
from torch import Tensor, nn


class Portable:
    """Comes first among the bases of a transformers class, and keeps what its constructor made.

    transformers builds a model without values, and then fills in those of the file. That loses tied weights,
    buffers that are not saved, and the initial values of a new head.
    """

    # For a class with another head than the trained one: the class whose body it has.
    body_from: Any = None

    def __init__(self: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, *args, **kwargs)  # type: ignore[call-arg]
        if self.body_from is not None:
            _take_body(self, self.body_from(config).base_model)
        self._as_built = _tensors(self)

    @classmethod
    def get_init_context(cls, *args: Any, **kwargs: Any) -> list[Any]:
        contexts = super().get_init_context(*args, **kwargs)  # type: ignore[misc]
        return [each for each in contexts if "dtype" in getattr(getattr(each, "func", None), "__name__", "")]

    @classmethod
    def from_pretrained(cls, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)  # type: ignore[misc]
        mismatched = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}
        loaded = set(model.state_dict()) - set(report["missing_keys"]) - mismatched
        now, first_names = _tensors(model), {}  # type: ignore[var-annotated]
        for name, built in vars(model).pop("_as_built").items():
            first = first_names.setdefault(id(built), name)
            if first == name and name not in loaded:
                built.data = built.data.to(now[name].device, now[name].dtype)
                now[name] = built
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, now[first])
        return (model, report) if output_loading_info else model

    def save_pretrained(self: Any, *args: Any, state_dict: Any = None, **kwargs: Any) -> Any:
        weights = self.state_dict() if state_dict is None else state_dict
        if not getattr(self.config, "tie_word_embeddings", False):
            # transformers refuses tensors that share memory unless it has tied them itself.
            weights = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
        return super().save_pretrained(*args, state_dict=weights, **kwargs)  # type: ignore[misc]


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


@torch.no_grad()
def _take_body(model: Any, body: nn.Module) -> None:
    for name, part in model.base_model.named_children():
        # Such as BERT's pooler, which its language model lacks.
        if getattr(body, name, None) is None:
            setattr(body, name, part)
    if model.base_model is model:
        vars(model).update(vars(body))
    else:
        setattr(model, model.base_model_prefix, body)
