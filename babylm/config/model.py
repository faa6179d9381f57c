"""Builds the architecture that the section `model` names."""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig
from torch import nn

from babylm.config.building import arguments_for, build, plain, target_of
from babylm.models.base import Architecture
from babylm.models.plain import SUPPLIED, Plain


def build_architecture(model: DictConfig | Mapping[str, Any]) -> Architecture:
    section = plain(model)
    target = target_of(section, "model")
    if not (isinstance(target, type) and issubclass(target, nn.Module)):
        return build(section, "model")
    del section["_target_"]
    return Plain(target, arguments_for(target, section, "model", given=SUPPLIED))
