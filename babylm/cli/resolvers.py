"""The functions that the YAML files call."""

from typing import Any

from omegaconf import DictConfig, OmegaConf


def _if_demo(for_demo: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`data.train=PATH` keeps `data=demo` selected, but should not keep the demo's short schedules."""
    return for_demo if _root_.data.name == "demo" and _root_.data.train is None else otherwise


def _sweep_folder(new_folder: str, *, _root_: DictConfig) -> str:
    """`run_dir` if it is one folder for all jobs, otherwise `new_folder`."""
    if not OmegaConf.is_interpolation(_root_, "run_dir") and _root_.run_dir is not None:
        return str(_root_.run_dir)
    return new_folder


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("if_demo", _if_demo, replace=True)
    OmegaConf.register_new_resolver("sweep_folder", _sweep_folder, replace=True)
