"""Learning rate schedules. They set each group's `lr`, which a compiled step reads anew on every call."""

from __future__ import annotations

import copy
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from aotgrad.frontend.optim.optimizer import Optimizer
from aotgrad.frontend.optim.options import Group
from aotgrad.frontend.tensor import Tensor


def checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler needs an Optimizer, got {type(optimizer).__name__}")
    return optimizer


def for_each_group(name: str, given: Any, optimizer: Optimizer) -> list[Any]:
    count = len(checked(optimizer).param_groups)
    if not isinstance(given, list | tuple):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"expected one {name} for each of the {count} groups, got {len(given)}")
    return list(given)


def set_rate(group: Group, rate: float) -> None:
    """A rate that is a tensor stays the same tensor."""
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(rate)
    else:
        group["lr"] = rate


def attributes_of(function: object) -> dict[str, Any] | None:
    """What is saved of a schedule that the user wrote: of a callable object its attributes, of a function nothing."""
    return None if isinstance(function, types.FunctionType | None) else dict(vars(function))


class LRScheduler:
    """Subclasses define `get_lr`, which gives each group's rate for `last_epoch`.

    Most of the built-in ones scale the present rate, so that several can drive one optimizer.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", copy.deepcopy(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"to resume at last_epoch={last_epoch}, each group needs its 'initial_lr'")
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._first_step()

    def _first_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        self.step()
        self._is_initial = False

    def _take_back_step(self) -> None:
        self.last_epoch -= 1

    def _take_over(self) -> None:
        """Start at epoch 0, whatever the schedule before has made of the rates."""
        self._set_rates(self.base_lrs)
        self.last_epoch = -1
        self._first_step()

    def get_lr(self) -> list[float]:
        """Override it: the next rate of each group."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        """The rate that it last gave each group."""
        return self._last_lr

    def step(self, epoch: None = None) -> None:
        """Moves on by one, and sets the optimizer's rates."""
        _reject_epoch(epoch)
        self._step_count += 1
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """Its progress and options, without the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The rates themselves come back with the optimizer's state."""
        for name, value in state_dict.items():
            setattr(self, name, value)

    def _rates(self, factor: float = 1) -> list[float]:
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        # A group that was added later may have no schedule.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            set_rate(group, rate)
        self._last_lr = self._rates()


def _reject_epoch(epoch: object) -> None:
    if epoch is not None:
        raise NotImplementedError("step: the argument epoch= is not supported")


class _ByFunction(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | list[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = for_each_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def _times_factors(self, rates: list[float]) -> list[float]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(rates, self.lr_lambdas, strict=False)]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "lr_lambdas": list(map(attributes_of, self.lr_lambdas))}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for factor, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            vars(factor).update(attributes or {})


class LambdaLR(_ByFunction):
    """The initial rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[float]:
        return self._times_factors(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """Multiplies by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        return self._rates() if self._is_initial else self._times_factors(self._rates())

    def _take_over(self) -> None:
        """As in PyTorch, this one goes on from the rates that it finds."""
        self.last_epoch = -1
        self.step()


class StepLR(LRScheduler):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size = step_size
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._rates(self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1)


class MultiStepLR(LRScheduler):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = Counter(milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._rates(self.gamma ** self.milestones.get(self.last_epoch, 0))


class ExponentialLR(LRScheduler):
    """Multiplies by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._rates(1 if self._is_initial else self.gamma)


class ConstantLR(LRScheduler):
    """A factor that holds for `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor must be between 0 and 1, got {factor}")
        self.factor = factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._rates(self.factor)
        return self._rates(1 / self.factor if self.last_epoch == self.total_iters else 1)


class PolynomialLR(LRScheduler):
    """The factor `(1 - epoch / total_iters) ** power`, which stays once it is zero."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters = total_iters
        self.power = power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        left = self.total_iters - self.last_epoch
        return self._rates(1 if self._is_initial or left < 0 else (left / (left + 1)) ** self.power)


class LinearLR(LRScheduler):
    """A factor that goes from `start_factor` to `end_factor` in `total_iters` epochs, and then stays."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                f"LinearLR: expected start_factor in (0, 1] and end_factor in [0, 1], got {start_factor}, {end_factor}"
            )
        self.start_factor = start_factor
        self.end_factor = end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = epoch / self.total_iters
        return self.start_factor * (1 - progress) + self.end_factor * progress

    def get_lr(self) -> list[float]:
        epoch = self.last_epoch
        if epoch == 0:
            return self._rates(self.start_factor)
        stays = self._is_initial or epoch > self.total_iters
        return self._rates(1 if stays else self._factor(epoch) / self._factor(epoch - 1))


def cosine_fall(progress: float) -> float:
    """From 1 down to 0, as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the initial rate down to `eta_min` in `T_max` epochs, and then back up."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return cosine_fall(epoch / self.T_max)

    def get_lr(self) -> list[float]:
        epoch, floor = self.last_epoch, self.eta_min
        if self._is_initial:
            return self._rates()
        if (epoch - 1) % (2 * self.T_max) == self.T_max:  # at the bottom nothing is left to scale
            pairs = zip(self._rates(), self.base_lrs, strict=False)
            return [rate + (base - floor) * self._height(epoch) for rate, base in pairs]
        return [floor + (rate - floor) * self._height(epoch) / self._height(epoch - 1) for rate in self._rates()]


class ReduceLROnPlateau(LRScheduler):
    """Multiplies by `factor` once the metric given to `step` has not improved for more than `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if factor >= 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be below 1, got {factor}")
        if mode not in ("min", "max"):
            raise ValueError(f"ReduceLROnPlateau: mode must be 'min' or 'max', got {mode!r}")
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f"ReduceLROnPlateau: threshold_mode must be 'rel' or 'abs', got {threshold_mode!r}")
        self.optimizer = checked(optimizer)
        self.mode = mode
        self.factor = factor
        self.patience = patience
        self.threshold = threshold
        self.threshold_mode = threshold_mode
        self.cooldown = cooldown
        self.min_lrs = for_each_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.eps = eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        needed = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < needed if self.mode == "min" else metric > needed

    def _reduced_rates(self) -> list[float]:
        rates = self._rates()
        if len(self.min_lrs) != len(rates):
            if self.default_min_lr is None:
                raise RuntimeError("ReduceLROnPlateau: a group was added, so min_lrs needs another item")
            self.min_lrs = [self.default_min_lr] * len(rates)
        lowered = (max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs, strict=True))
        return [new if old - new > self.eps else old for old, new in zip(rates, lowered, strict=True)]

    def step(self, metrics: float | Tensor, epoch: None = None) -> None:  # type: ignore[override]
        _reject_epoch(epoch)
        metric = metrics.item() if isinstance(metrics, Tensor) else float(metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        is_stuck = self.num_bad_epochs > self.patience
        self._set_rates(self._reduced_rates() if is_stuck else self._rates())
        if is_stuck:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
