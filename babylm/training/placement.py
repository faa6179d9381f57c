"""Which devices a run uses, and which of its ranks this process is."""

import os
from dataclasses import dataclass

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from babylm.errors import require
from babylm.training.settings import TrainerSettings


@dataclass(frozen=True)
class Placement:
    accelerator: str
    devices: int
    num_nodes: int
    # Of this process; or, if it has yet to start the ranks of its node, of the first of them.
    rank: int
    environment: ClusterEnvironment

    @property
    def world_size(self) -> int:
        return self.devices * self.num_nodes

    @property
    def must_start_ranks(self) -> bool:
        return self.world_size > 1 and not self.environment.creates_processes_externally


def place(settings: TrainerSettings) -> Placement:
    gpus = torch.cuda.device_count()
    accelerator = {"auto": "cuda" if gpus else "cpu", "gpu": "cuda"}.get(settings.accelerator, settings.accelerator)
    available = {"cuda": gpus > 0, "mps": torch.backends.mps.is_available()}.get(accelerator, True)
    require(available, f"trainer.accelerator={settings.accelerator}, but torch finds no such device.")
    placement = _launched(settings, accelerator) or _standalone(settings, accelerator)
    require(
        accelerator != "cuda" or placement.devices <= gpus,
        f"trainer.devices={placement.devices}, but this machine shows {gpus} GPUs.",
    )
    return placement


def _launched(settings: TrainerSettings, accelerator: str) -> Placement | None:
    """The placement that torchrun or srun gave this process."""
    environment: ClusterEnvironment
    if TorchElasticEnvironment.detect():
        environment, launcher = TorchElasticEnvironment(), "torchrun"
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
    # A batch script sees SLURM_NTASKS too, but only the tasks of srun have a step.
    elif int(os.environ.get("SLURM_NTASKS", 1)) > 1 and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        environment, launcher = SLURMEnvironment(auto_requeue=False), "srun"
        devices = environment.world_size() // int(os.environ.get("SLURM_NNODES", 1))
    else:
        return None
    nodes = environment.world_size() // devices
    require(
        settings.devices in ("auto", devices) and settings.num_nodes in (1, nodes),
        f"{launcher} started {devices} processes on each of {nodes} nodes, but trainer.devices="
        f"{settings.devices} and trainer.num_nodes={settings.num_nodes}. Leave both out, or make them agree.",
    )
    return Placement(accelerator, devices, nodes, environment.global_rank(), environment)


def _standalone(settings: TrainerSettings, accelerator: str) -> Placement:
    environment = LightningEnvironment()
    all_devices = torch.cuda.device_count() if accelerator == "cuda" else 1
    devices = all_devices if settings.devices == "auto" else settings.devices
    require(
        settings.num_nodes == 1 or {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys(),
        f"trainer.num_nodes={settings.num_nodes} needs torchrun, srun, or the variables MASTER_ADDR, "
        "MASTER_PORT and NODE_RANK on each node.",
    )
    several = devices * settings.num_nodes > 1
    rank = environment.node_rank() * devices + environment.local_rank() if several else 0
    return Placement(accelerator, devices, settings.num_nodes, rank, environment)
