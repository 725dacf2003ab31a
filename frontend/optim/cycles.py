"""Schedules whose rate rises again, and whose momentum may move against it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from aotgrad.frontend.optim.lr_scheduler import (
    LRScheduler,
    attributes_of,
    checked,
    cosine_fall,
    for_each_group,
    set_rate,
)
from aotgrad.frontend.optim.optimizer import Optimizer
from aotgrad.frontend.optim.options import Group

PerGroup = float | list[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`. The first takes `T_0` epochs, and each next one `T_mult` times as many."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(each, int) and each >= 1 for each in (T_0, T_mult)):
            raise ValueError(f"{type(self).__name__}: T_0 and T_mult must be positive integers, got {T_0}, {T_mult}")
        self.T_0 = self.T_i = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * cosine_fall(self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """`epoch` may have a fraction, for a step after each batch."""
        epoch = 0 if epoch is None and self.last_epoch < 0 else epoch
        if epoch is not None and not 0 <= epoch < math.inf:
            raise ValueError(f"{type(self).__name__}: the epoch must be finite and not negative, got {epoch}")
        if epoch is None:
            self.last_epoch += 1
            restarts, self.T_cur = divmod(self.T_cur + 1, self.T_i)
            self.T_i *= self.T_mult if restarts else 1
        else:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
            while self.T_cur >= self.T_i and self.T_mult > 1:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
            self.T_cur %= self.T_i
        self._set_rates(self.get_lr())


def _note(optimizer: Optimizer, **limits: PerGroup) -> None:
    for name, limit in limits.items():
        for group, each in zip(optimizer.param_groups, for_each_group(name, limit, optimizer), strict=True):
            group[name] = each


def _has_betas(scheduler: str, optimizer: Optimizer) -> bool:
    if "momentum" not in optimizer.defaults and "betas" not in optimizer.defaults:
        raise ValueError(f"{scheduler}: {type(optimizer).__name__} has no momentum, so pass cycle_momentum=False")
    return "betas" in optimizer.defaults


def _set_momentum(group: Group, momentum: float, use_beta1: bool) -> None:
    group.update({"betas": (momentum, *group["betas"][1:])} if use_beta1 else {"momentum": momentum})


class CyclicLR(LRScheduler):
    """Triangles between `base_lr` and `max_lr`, whose height `mode` or `scale_fn` scales."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: mode must be triangular, triangular2 or exp_range, got {mode!r}")
        base_lrs = for_each_group("base_lr", base_lr, optimizer)
        self.max_lrs = for_each_group("max_lr", max_lr, optimizer)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode = mode
        self.gamma = gamma
        self._scale_fn_custom = scale_fn
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.use_beta1 = _has_betas("CyclicLR", optimizer)
            self.base_momentums = for_each_group("base_momentum", base_momentum, optimizer)
            self.max_momentums = for_each_group("max_momentum", max_momentum, optimizer)
            _note(optimizer, max_momentum=max_momentum, base_momentum=base_momentum)
        for group, rate in zip(optimizer.param_groups, base_lrs, strict=True) if last_epoch == -1 else ():
            set_rate(group, rate)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The share of the full amplitude at a cycle or step."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return 1.0 if self.mode == "triangular" else 0.5 ** (x - 1) if self.mode == "triangular2" else self.gamma**x

    def get_lr(self) -> list[float]:
        cycles, position = divmod(self.last_epoch / self.total_size, 1)
        height = position / self.step_ratio if position <= self.step_ratio else (1 - position) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(
                self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=False
            ):
                _set_momentum(group, high - (high - low) * height, self.use_beta1)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_scale_fn_custom": attributes_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
        if state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(state_dict["_scale_fn_custom"])


def _phases(*corners: tuple[float, str, str]) -> list[dict[str, Any]]:
    """Each corner is a step, and the keys of the rate and the momentum that a group has reached by then."""
    starts = [(0, "initial_lr", "max_momentum"), *corners]
    return [
        {"end_step": step, "start_lr": start[1], "end_lr": rate, "start_momentum": start[2], "end_momentum": momentum}
        for start, (step, rate, momentum) in zip(starts, corners, strict=False)
    ]


class OneCycleLR(LRScheduler):
    """Up to `max_lr` in the first `pct_start` of the steps, and then down to far below the initial rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(each, int) and each > 0 for each in counts):
            raise ValueError("OneCycleLR: give total_steps, or epochs and steps_per_epoch, as positive integers")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be between 0 and 1, got {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        self.total_steps = math.prod(counts)
        peak = pct_start * self.total_steps - 1
        self._schedule_phases = _phases(
            (peak, "max_lr", "base_momentum"),
            *[(2 * peak, "initial_lr", "max_momentum")] * bool(three_phase),
            (self.total_steps - 1, "min_lr", "max_momentum"),
        )
        self._anneal_func_type = anneal_strategy
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.use_beta1 = _has_betas("OneCycleLR", checked(optimizer))
        starts = [each / div_factor for each in for_each_group("max_lr", max_lr, optimizer)]
        if last_epoch == -1:
            _note(optimizer, initial_lr=starts, max_lr=max_lr, min_lr=[each / final_div_factor for each in starts])
            if cycle_momentum:
                _note(optimizer, max_momentum=max_momentum, base_momentum=base_momentum)
        super().__init__(optimizer, last_epoch)

    def _position(self) -> tuple[dict[str, Any], float]:
        """The present phase, and how much of the way to its end is left."""
        step, phases = self.last_epoch, self._schedule_phases
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR: step {step} is beyond total_steps={self.total_steps}")
        index = sum(step > phase["end_step"] for phase in phases[:-1])
        start = phases[index - 1]["end_step"] if index else 0
        progress = (step - start) / (phases[index]["end_step"] - start)
        return phases[index], cosine_fall(progress) if self._anneal_func_type == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        phase, left = self._position()

        def annealed(group: Group, quantity: str) -> Any:
            start, end = group[phase[f"start_{quantity}"]], group[phase[f"end_{quantity}"]]
            return end + (start - end) * left

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            _set_momentum(group, annealed(group, "momentum"), self.use_beta1)
        return [annealed(group, "lr") for group in self.optimizer.param_groups]
