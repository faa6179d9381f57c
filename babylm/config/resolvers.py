"""The functions that the YAML files call."""

from typing import Any

from omegaconf import DictConfig, Node, OmegaConf

from babylm.config import CONF


def _usually(value: Any, *, _node_: Node, _root_: DictConfig) -> Any:
    """`value`, or on the demo corpus what demo.yaml has for this key.

    An overlay in the defaults list would not do: `data.train=PATH` leaves `data=demo` selected.
    """
    if _root_.data.name != "demo" or _root_.data.train is not None:
        return value
    return OmegaConf.select(OmegaConf.load(CONF / "demo.yaml"), _node_._get_full_key(None), default=value)


def _sweep_folder(new_folder: str, key: str = "run_dir", *, _root_: DictConfig) -> str:
    """The setting `key` if it is one folder for all jobs, otherwise `new_folder`."""
    if not OmegaConf.is_interpolation(_root_, key) and _root_[key] is not None:
        return str(_root_[key])
    return new_folder


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("usually", _usually, replace=True)
    OmegaConf.register_new_resolver("sweep_folder", _sweep_folder, replace=True)
