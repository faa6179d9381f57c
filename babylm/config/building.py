"""Builds objects from sections of the config, after checking the values against their annotations."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import pydantic
from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf

from babylm.errors import UserError

T = TypeVar("T")
VALIDATION: Any = {"arbitrary_types_allowed": True, "coerce_numbers_to_str": True, "allow_inf_nan": False}


def plain(section: DictConfig | Mapping[str, Any]) -> dict[str, Any]:
    """A section as built-in types, with interpolations resolved and required keys checked."""
    if isinstance(section, DictConfig):
        resolved: Any = OmegaConf.to_container(section, resolve=True, throw_on_missing=True)
        return resolved
    return dict(section)


def build(section: DictConfig | Mapping[str, Any], key: str, **extra: Any) -> Any:
    """Call the section's `_target_` with its other keys. `key` is its place in the config, for messages."""
    settings = plain(section)
    factory = target_of(settings, key)
    del settings["_target_"]
    return checked(factory, settings, key, **extra)


def instantiated(section: Mapping[str, Any], key: str) -> Any:
    """As `build`, but by Hydra's rules, for Lightning's classes: nested targets work, and no value is converted."""
    target_of(section, key)
    try:
        return instantiate(dict(section), _convert_="all")
    except InstantiationException as error:
        raise UserError(f"{key}: {' '.join(str(error.__cause__ or error).split())}") from None


def target_of(section: Mapping[str, Any], key: str) -> Any:
    target = section.get("_target_")
    if target is None:
        raise UserError(f"{key} needs a _target_: the import path of its class.")
    try:
        return get_object(target)
    except ImportError as error:
        raise UserError(
            f"{key}._target_={target} cannot be imported ({error.__cause__ or error}). "
            "Install its package or add its folder to PYTHONPATH."
        ) from None


def checked(factory: Callable[..., T], section: DictConfig | Mapping[str, Any], key: str, **extra: Any) -> T:
    """Call `factory` with the section's keys, converted to the annotated types. `key` is "" at the root."""
    return factory(**arguments_for(factory, section, key, given=extra) | extra)


def arguments_for(
    factory: Callable[..., Any], section: DictConfig | Mapping[str, Any], key: str, given: Collection[str] = ()
) -> dict[str, Any]:
    """The section's keys as `factory` takes them. Its arguments in `given` come from elsewhere."""
    parameters = inspect.signature(factory, eval_str=True).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    prefix = f"{key}." if key else ""
    arguments = plain(section)
    for name, value in arguments.items():
        if name in parameters and name not in given:
            arguments[name] = convert(value, parameters[name].annotation, prefix + name)
        elif not open_ended:
            raise UserError(f"{prefix}{name} is not a setting of {getattr(factory, '__name__', key)}.")
    for name, parameter in parameters.items():
        named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if named and parameter.default is parameter.empty and name not in {*arguments, *given}:
            raise UserError(f"{prefix}{name} is required.")
    return arguments


def convert(value: Any, annotation: Any, key: str) -> Any:
    """`value` as the annotated type, or a message that names `key`."""
    if annotation is inspect.Parameter.empty:
        return value
    try:
        return pydantic.TypeAdapter(tuple[annotation], config=VALIDATION).validate_python((value,))[0]
    except pydantic.ValidationError as error:
        raise UserError(complaint(key, value, error)) from None


def complaint(key: str, value: Any, error: pydantic.ValidationError) -> str:
    reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key}={'null' if value is None else value}: {reason.rstrip('.')}."
