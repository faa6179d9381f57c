"""Which devices a run uses, and who starts its ranks."""

import os
from typing import Annotated, Any, Literal

import lightning
import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from pydantic import Field, NonNegativeInt, PositiveInt

from babylm.console import note, warn
from babylm.devices import usable_gpus
from babylm.errors import require
from babylm.models.cpu import has_bfloat16


class OwnRanksDDP(DDPStrategy):
    """Has no launcher in the process that is to start the ranks, which Lightning would refuse in a notebook."""

    @property
    def launcher(self) -> Any:
        is_a_rank = self.cluster_environment is not None and self.cluster_environment.creates_processes_externally
        return super().launcher if is_a_rank else None


class _Srun(SLURMEnvironment):
    """Goes by the step's own variables. Lightning's insists on --ntasks-per-node, and reads those of the job."""

    @staticmethod
    def _validate_srun_variables() -> None: ...

    def validate_settings(self, num_devices: int, num_nodes: int) -> None: ...

    @property
    def main_address(self) -> str:
        if nodes := os.environ.get("SLURM_STEP_NODELIST"):
            os.environ.setdefault("MASTER_ADDR", self.resolve_root_node_address(nodes))
        return super().main_address

    @property
    def main_port(self) -> int:
        # Steps of one job may run side by side.
        job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        os.environ.setdefault("MASTER_PORT", str(15000 + (job + 1009 * step) % 10000))
        return super().main_port


def place(
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto",
    devices: PositiveInt | Literal["auto", -1] | Annotated[list[NonNegativeInt], Field(min_length=1)] = "auto",
    num_nodes: PositiveInt = 1,
    precision: Literal["auto", "fastest", 32, "32", "32-true", "bf16", "bf16-mixed", 16, "16", "16-mixed"] = "auto",
) -> dict[str, Any]:
    """These arguments as the Trainer takes them, and the launcher's environment among its `plugins`."""
    indices = devices if isinstance(devices, list) else None if devices in ("auto", -1) else list(range(int(devices)))
    gpus = usable_gpus(indices) if accelerator in ("auto", "gpu", "cuda") else 0
    kind = {"auto": "cuda" if gpus else "cpu", "gpu": "cuda"}.get(accelerator, accelerator)
    available = {"cuda": gpus > 0, "mps": torch.backends.mps.is_available()}.get(kind, True)
    require(available, f"trainer.accelerator={accelerator}, but torch finds no such device.")
    asked = len(devices) if isinstance(devices, list) else None if devices in ("auto", -1) else int(devices)
    environment, count, num_nodes = _launched(asked, num_nodes) or _standalone(asked, num_nodes, kind)
    needed = max(devices) + 1 if isinstance(devices, list) else count
    require(
        kind != "cuda" or needed <= gpus,
        f"trainer.devices={devices} needs {needed} GPUs, but this process sees {gpus}. Under srun every task has to "
        "see all of its node's: ask with --gpus-per-node, not --gpus-per-task.",
    )
    if isinstance(devices, list) and accelerator == "auto" and kind == "cpu":
        warn(f"there is no GPU, so trainer.devices={devices} stands for as many processes on the CPU.")
    if precision == "fastest" and kind == "cpu":
        precision = "bf16-mixed" if has_bfloat16() else "32-true"
        note(f"This CPU has {'' if has_bfloat16() else 'no '}bfloat16 instructions, so the precision is {precision}.")
    if precision in ("auto", "fastest"):
        precision = "bf16-mixed" if kind == "cuda" and torch.cuda.get_device_capability()[0] >= 8 else "32-true"
    chosen = devices if isinstance(devices, list) and kind == "cuda" else count
    return dict(accelerator=kind, devices=chosen, num_nodes=num_nodes, precision=precision, plugins=[environment])  # noqa: C408


def must_start_ranks(trainer: lightning.Trainer) -> bool:
    environment = getattr(trainer.strategy, "cluster_environment", None)
    return trainer.world_size > 1 and environment is not None and not environment.creates_processes_externally


def _launched(devices: int | None, num_nodes: int) -> tuple[ClusterEnvironment, int, int] | None:
    """The environment, the devices of a node and the nodes that torchrun or srun gave this process."""
    environment: ClusterEnvironment
    if TorchElasticEnvironment.detect():
        environment, launcher = TorchElasticEnvironment(), "torchrun"
        count = int(os.environ["LOCAL_WORLD_SIZE"])
    # A batch script sees SLURM_NTASKS too, but only the tasks of srun have a step.
    elif int(os.environ.get("SLURM_NTASKS", 1)) > 1 and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        environment, launcher = _Srun(auto_requeue=False), "srun"
        hosts = int(os.environ.get("SLURM_STEP_NUM_NODES", os.environ.get("SLURM_NNODES", 1)))
        count, rest = divmod(environment.world_size(), hosts)
        layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # as in 2(x3),1
        require(
            not rest and len({part.partition("(")[0] for part in layout.split(",")}) == 1,
            f"srun has spread {environment.world_size()} tasks unevenly over {hosts} nodes. Add --ntasks-per-node.",
        )
        require(
            environment.global_rank() == environment.node_rank() * count + environment.local_rank(),
            "srun has not numbered its tasks node by node. Add --distribution=block.",
        )
    else:
        return None
    nodes = environment.world_size() // count
    require(
        devices in (None, count) and num_nodes in (1, nodes),
        f"{launcher} started {count} processes on each of {nodes} nodes, but trainer.devices="
        f"{devices or 'auto'} and trainer.num_nodes={num_nodes}. Leave both out, or make them agree.",
    )
    return environment, count, nodes


def _standalone(devices: int | None, num_nodes: int, accelerator: str) -> tuple[ClusterEnvironment, int, int]:
    require(
        num_nodes == 1 or {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys(),
        f"trainer.num_nodes={num_nodes} needs torchrun, srun, or the variables MASTER_ADDR, "
        "MASTER_PORT and NODE_RANK on each node.",
    )
    return LightningEnvironment(), devices or (torch.cuda.device_count() if accelerator == "cuda" else 1), num_nodes
