"""The training loop that every recipe shares."""

from __future__ import annotations

import json
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, distributed, nn

from crossview_ros.errors import CrossviewError
from crossview_ros.model.hardware import pick_dtype
from crossview_ros.model.weights import FILE_NAME, Weights, save_weights
from crossview_ros.saving import check_folder
from crossview_ros.settings.model import ModelSettings
from crossview_ros.training.asam import perturbed

CHECKPOINT_VERSION = 2
_CHECKPOINT_PERIOD_S = 60.0
_LOG_PERIOD = 25
_WARM_UP_SHARE = 0.03
_GRADIENT_LIMIT = 5.0


class Recipe(Protocol):
    """Batches and losses are functions of their arguments alone: that makes resuming and torchrun exact."""

    model: nn.Module
    batch_size: int
    asam_rho: float  # 0 trains without ASAM

    def optimizer(self) -> torch.optim.Optimizer:
        """With the peak learning rates. The trainer warms them up and anneals them."""

    def batch(self, step: int, slots: range) -> Any:
        """The examples that this process holds of the step's batch, on the model's device."""

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Means over the examples. Their sum is minimised."""

    def weights(self) -> Weights: ...


@dataclass(frozen=True)
class Run:
    out: Path
    steps: int
    seed: int
    description: dict[str, Any]  # what a resumed run must have in common with this one
    mixed_precision: bool = True


def train(recipe: Recipe, run: Run) -> bool:
    """Train, or resume from the checkpoint in `run.out`. False if Ctrl-C stopped it after saving a checkpoint."""
    if checkpoint := checkpoint_of(run):
        recipe.model.load_state_dict(checkpoint["model"])  # first, as it decides which parts the model has
    parameters = [parameter for parameter in recipe.model.parameters() if parameter.requires_grad]
    device, optimizer = parameters[0].device, recipe.optimizer()
    rank, processes = _join(device)
    if recipe.batch_size % processes:
        raise CrossviewError(f"a batch of {recipe.batch_size} cannot be shared among {processes} processes")
    share = recipe.batch_size // processes
    peaks = [group["lr"] for group in optimizer.param_groups]
    if checkpoint:
        optimizer.load_state_dict(checkpoint["optimizer"])
    first = checkpoint["step"] if checkpoint else 0
    mixed = run.mixed_precision and pick_dtype(ModelSettings(), device) != torch.float32

    def differentiate(batch: Any, step: int) -> dict[str, Tensor]:
        torch.manual_seed(hash((run.seed, step, rank)) % 2**63)  # for torch's own dropout
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            losses = recipe.losses(batch)
        torch.stack([loss.float() for loss in losses.values()]).sum().backward()
        _average([parameter.grad for parameter in parameters if parameter.grad is not None], processes)
        return losses

    log = _open_log(run.out, first) if rank == 0 else None
    steps = track(range(first, run.steps), "Training", console=Console(stderr=True), disable=rank > 0)
    saved_s, done = time.monotonic(), first
    recipe.model.train()
    with _noting_interrupt() as interrupted:
        for step in steps:
            batch = recipe.batch(step, range(rank * share, (rank + 1) * share))
            losses = differentiate(batch, step)
            if recipe.asam_rho:
                with perturbed(parameters, recipe.asam_rho):
                    differentiate(batch, step)
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * _schedule(step / run.steps, 1 / run.steps)
            nn.utils.clip_grad_norm_(parameters, _GRADIENT_LIMIT)
            for gradient in (parameter.grad for parameter in parameters if parameter.grad is not None):
                gradient.nan_to_num_(0, 0, 0)  # one bad batch must not end the run, nor every resumed one
            optimizer.step()
            done = step + 1
            if log and step % _LOG_PERIOD == 0:
                for name, loss in losses.items():
                    log.add_scalar(f"loss/{name}", loss.item(), step)
            if interrupted.is_set():
                break
            if log and time.monotonic() - saved_s > _CHECKPOINT_PERIOD_S:
                _save(recipe, optimizer, run, done)
                saved_s = time.monotonic()
    if log:
        log.close()
        _save(recipe, optimizer, run, done)
        if done == run.steps:
            save_weights(run.out / FILE_NAME, recipe.weights())
    return done == run.steps


def _open_log(out: Path, first: int) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(out / "logs", purge_step=first)


def _schedule(progress: float, step: float) -> float:
    return min(1.0, (progress + step) / _WARM_UP_SHARE) * (1 + math.cos(math.pi * progress)) / 2


def _join(device: torch.device) -> tuple[int, int]:
    """This process's rank and the number of processes, as torchrun set them."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return 0, 1
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return distributed.get_rank(), distributed.get_world_size()


def _average(gradients: list[Tensor], processes: int) -> None:
    """ASAM's first gradient is averaged too, so that every process takes the same detour."""
    if processes > 1:
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / processes
        distributed.all_reduce(flat)
        for gradient, part in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))


@contextmanager
def _noting_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C waits for the step to end, as half a step cannot be resumed."""
    interrupted = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


def _identity(run: Run) -> dict[str, Any]:
    return json.loads(json.dumps(run.description | {"steps": run.steps, "seed": run.seed}, default=str))


def _save(recipe: Recipe, optimizer: torch.optim.Optimizer, run: Run, step: int) -> None:
    model = recipe.model.state_dict()
    if not all(tensor.isfinite().all() for tensor in model.values()):
        raise CrossviewError(f"training diverged by step {step}; check the data, or try another --seed")
    state = {"version": CHECKPOINT_VERSION, "run": _identity(run), "step": step, "model": model}
    with (partial := run.out / "checkpoint.partial").open("wb") as file:
        torch.save(state | {"optimizer": optimizer.state_dict()}, file)
        os.fsync(file.fileno())
    partial.replace(run.out / "checkpoint.pt")


def checkpoint_of(run: Run) -> dict[str, Any] | None:
    """What there is to resume. A folder that holds anything else's results is refused."""
    check_folder(run.out, overwrite=True)
    if not (path := run.out / "checkpoint.pt").exists():
        if (run.out / FILE_NAME).exists():
            raise CrossviewError(f"{run.out} already holds weights; choose another --out")
        return None
    try:
        state = torch.load(path, "cpu", weights_only=True)
        version = state["version"]
    except Exception as error:  # a damaged archive raises whatever its reader trips over
        raise CrossviewError(f"{path} is no checkpoint that can be resumed; choose another --out") from error
    if version > CHECKPOINT_VERSION:
        raise CrossviewError(f"{path} has format version {version}; upgrade crossview_ros to resume it")
    if changed := [f"{key} {value}" for key, value in state["run"].items() if _identity(run).get(key) != value]:
        raise CrossviewError(f"{run.out} holds a run with {', '.join(changed)}; repeat that, or choose another --out")
    return state
