"""The built-in optimizers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from aotgrad.frontend.functions import creation
from aotgrad.frontend.functions.elementwise import maximum, where
from aotgrad.frontend.optim.optimizer import Parameters, State, Stepper
from aotgrad.frontend.optim.options import Group, Options
from aotgrad.frontend.tensor import Tensor


def _with_decay(grad: Tensor, parameter: Tensor, options: Options) -> Tensor:
    return grad if options.weight_decay is None else grad + parameter * options.weight_decay


def _track_mean(mean: Tensor, grad: Tensor, keep: float | Tensor) -> Any:
    return mean.add_((grad - mean) * (1 - keep))


def _track_square(square: Tensor, grad: Tensor, keep: float | Tensor) -> Any:
    return square.mul_(keep).add_(grad * (1 - keep) * grad)


class SGD(Stepper):
    """Gradient descent, with optional momentum and weight decay."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("SGD: nesterov needs a momentum and no dampening")
        super().__init__(
            params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov,
            maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused,
        )  # fmt: skip

    def _initial(self, parameter: Tensor, name: str) -> Tensor:
        """PyTorch keeps no count: there, having a buffer says that the undampened first step is over."""
        has_buffer = self.state.get(parameter, {}).get("momentum_buffer") is not None
        zeros = super()._initial(parameter, name)
        return zeros + 1 if has_buffer and name == "step" else zeros

    def _state_names(self, options: Options) -> list[str]:
        return [] if options.momentum is None else ["momentum_buffer", *["step"] * (options.dampening is not None)]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        push = direction = _with_decay(grad, parameter, options)
        if options.momentum is not None:
            if options.dampening is not None:  # but the first gradient is not dampened
                push = where(state["step"].add_(1) > 1, push * (1 - options.dampening), push)
            velocity = state["momentum_buffer"].mul_(options.momentum).add_(push)
            direction = direction + velocity * options.momentum if options.nesterov else velocity
        parameter.sub_(direction * options.lr)


class Adam(Stepper):
    """Steps by the running mean of the gradient over the root of that of its square."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        if len(betas) != 2 or not all(0 <= float(beta) < 1 for beta in betas):
            raise ValueError(f"{type(self).__name__}: betas must be two numbers in [0, 1), got {betas}")
        super().__init__(
            params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize,
            foreach=foreach, capturable=capturable, differentiable=differentiable, fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _state_names(self, options: Options) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(options.amsgrad)]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        if not options.decoupled_weight_decay:
            grad = _with_decay(grad, parameter, options)
        elif options.weight_decay is not None:
            parameter.mul_(1 - options.lr * options.weight_decay)
        step = state["step"].add_(1).double()
        average = _track_mean(state["exp_avg"], grad, options.beta1)
        spread = _track_square(state["exp_avg_sq"], grad, options.beta2)
        if options.amsgrad:
            spread = state["max_exp_avg_sq"].copy_(maximum(state["max_exp_avg_sq"].clone(), spread))
        denominator = spread.sqrt() * (1 - options.beta2**step).rsqrt() + options.eps
        parameter.sub_(average * (options.lr / (1 - options.beta1**step)) / denominator)


class AdamW(Adam):
    """Adam, with weight decay that shrinks the parameter instead of adding to its gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, foreach=foreach, maximize=maximize, capturable=capturable,
            differentiable=differentiable, fused=fused, decoupled_weight_decay=True,
        )  # fmt: skip

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:  # it may have been saved by a plain Adam
            group["decoupled_weight_decay"] = True


class RMSprop(Stepper):
    """Divides each step by the root of the running mean of the squared gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, momentum=momentum, alpha=alpha, eps=eps, centered=centered, weight_decay=weight_decay,
            capturable=capturable, foreach=foreach, maximize=maximize, differentiable=differentiable,
        )  # fmt: skip

    def _state_names(self, options: Options) -> list[str]:
        optional = ["momentum_buffer"] * (options.momentum is not None) + ["grad_avg"] * bool(options.centered)
        return ["step", "square_avg", *optional]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        state["step"].add_(1)
        grad = _with_decay(grad, parameter, options)
        spread = _track_square(state["square_avg"], grad, options.alpha)
        if options.centered:
            spread = spread - _track_mean(state["grad_avg"], grad, options.alpha).square()
        direction = grad / (spread.sqrt() + options.eps)
        if options.momentum is not None:
            direction = state["momentum_buffer"].mul_(options.momentum).add_(direction)
        parameter.sub_(direction * options.lr)


class Adagrad(Stepper):
    """Divides each step by the root of all squared gradients so far."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr=lr, lr_decay=lr_decay, eps=eps, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, foreach=foreach, maximize=maximize,
            differentiable=differentiable, fused=fused,
        )  # fmt: skip

    def add_param_group(self, param_group: Group) -> None:
        """As in PyTorch, the state is there before the first step."""
        super().add_param_group(param_group)
        for parameter in param_group["params"]:
            self._state_of(parameter, ["step", "sum"])

    def _initial(self, parameter: Tensor, name: str) -> Tensor:
        if name == "sum":
            return creation.full_like(parameter, self.defaults["initial_accumulator_value"])
        return super()._initial(parameter, name)

    def _state_names(self, options: Options) -> list[str]:
        return ["step", "sum"]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        grad = _with_decay(grad, parameter, options)
        rate = options.lr / (1 + (state["step"].add_(1).double() - 1) * options.lr_decay)
        parameter.sub_(grad * rate / (state["sum"].add_(grad * grad).sqrt() + options.eps))


class Adadelta(Stepper):
    """Scales each step by the ratio of recent steps to recent gradients."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if rho > 1:
            raise ValueError(f"Adadelta: rho must be at most 1, got {rho}")
        super().__init__(
            params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize, capturable=capturable,
            foreach=foreach, differentiable=differentiable,
        )  # fmt: skip

    def _state_names(self, options: Options) -> list[str]:
        return ["step", "square_avg", "acc_delta"]

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        state["step"].add_(1)
        grad = _with_decay(grad, parameter, options)
        spread = _track_square(state["square_avg"], grad, options.rho)
        delta = grad * ((state["acc_delta"] + options.eps) / (spread + options.eps)).sqrt()
        _track_square(state["acc_delta"], delta, options.rho)
        parameter.sub_(delta * options.lr)
