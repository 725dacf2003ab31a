"""What optimizers share. All that changes from step to step lives in tensors, so a step can be captured."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from aotgrad.frontend.functions import creation
from aotgrad.frontend.functions.creation import adopted
from aotgrad.frontend.modes import current, enable_grad, using
from aotgrad.frontend.nn.parameter import clear_grad
from aotgrad.frontend.optim.options import Group, Options, options_of
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes

State = dict[str, Tensor]
Parameters = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

_NOT_NEGATIVE = ("lr", "lr_decay", "alpha", "rho", "eps", "momentum", "weight_decay", "initial_accumulator_value")


class Optimizer:
    """Holds groups of parameters, each with its own options, and the state kept for each parameter."""

    def __init__(self, params: Parameters, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of dicts, not a single tensor")
        listed: list[Any] = list(params)
        if not listed:
            raise ValueError("the optimizer got an empty parameter list")
        self.defaults = defaults
        self.state: dict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """`params` holds tensors, or pairs of a name and a tensor. The dict itself becomes the group."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group must be a dict, got {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters must come in an order that is the same on every run, so not in a set")
        listed: list[Any] = [given] if isinstance(given, Tensor) else list(given)
        params = [each[1] if isinstance(each, tuple) else each for each in listed]
        names = [each[0] for each in listed if isinstance(each, tuple)]
        self._require_new(params)
        others_differ = any(("param_names" in group) != bool(names) for group in self.param_groups)
        if len(names) not in (0, len(params)) or others_differ:
            raise ValueError("either all of an optimizer's parameters have names, or none")
        param_group.update({"params": params, **({"param_names": names} if names else {})})
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def _require_new(self, params: list[Any]) -> None:
        taken = {each for group in self.param_groups for each in group["params"]}
        for each in params:
            if not isinstance(each, Tensor):
                raise TypeError(f"an optimizer can optimize only tensors, got {type(each).__name__}")
            if not (each.is_leaf or each.retains_grad or self.defaults.get("differentiable")) or each in taken:
                raise ValueError("each parameter must be a leaf tensor, and in one group only")
        if len(set(params)) < len(params):
            warnings.warn("a parameter group lists a parameter twice, so each step updates it twice", stacklevel=5)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the `.grad` of its parameters."""
        for group in self.param_groups:
            for parameter in group["params"]:
                clear_grad(parameter, set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """The state, not copied, and the groups. Parameters appear as their positions."""
        listed = (each for group in self.param_groups for each in group["params"])
        positions = {parameter: position for position, parameter in enumerate(listed)}
        return {
            "state": {positions.get(parameter, parameter): state for parameter, state in self.state.items()},
            "param_groups": [
                {**group, "params": [positions[each] for each in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take copies of the options and the state. If the groups do not fit, nothing is changed."""
        saved_groups = state_dict["param_groups"]
        given, own = ([len(group["params"]) for group in groups] for groups in (saved_groups, self.param_groups))
        if given != own:
            raise ValueError(f"load_state_dict: the groups have {own} parameters here, but {given} were given")
        pairs = list(zip(saved_groups, self.param_groups, strict=True))
        parameters = {
            position: parameter
            for saved, group in pairs
            for position, parameter in zip(saved["params"], group["params"], strict=True)
        }
        state: dict[Tensor, State] = defaultdict(dict)
        for key, saved in state_dict["state"].items():
            if key in parameters:
                state[parameters[key]] = _copied(saved, partial(_fitted, parameters[key]))
            else:
                state[key] = _copied(saved)
        groups = [{**group, **_copied(saved), "params": group["params"]} for saved, group in pairs]
        self.__setstate__({"state": state, "param_groups": groups})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a `.grad`. A `closure` computes those first."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Subclasses that were written for PyTorch extend this."""
        self.__dict__.update(state)

    def __repr__(self) -> str:
        groups = (
            f"\nParameter Group {position}\n"
            + "".join(f"    {name}: {group[name]}\n" for name in sorted(group) if name != "params")
            for position, group in enumerate(self.param_groups)
        )
        return f"{type(self).__name__} ({''.join(groups)})"


class Stepper(Optimizer):
    """A built-in optimizer, which updates each parameter by itself.

    `foreach`, `fused` and `capturable` choose among PyTorch's implementations of one update. Here there is only one,
    which `compile` captures and fuses, so they are kept for `state_dict` alone.
    """

    def __init__(self, params: Parameters, **defaults: Any) -> None:
        _require_valid(type(self).__name__, defaults)
        super().__init__(params, defaults)

    def _state_names(self, options: Options) -> list[str]:
        raise NotImplementedError

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns what `closure`, called first, returned."""
        with enable_grad():
            loss = None if closure is None else closure()
        with using(grad=bool(self.defaults["differentiable"])):
            for group in self.param_groups:
                options = options_of(group)
                for parameter in group["params"]:
                    if (grad := parameter.grad) is not None:
                        self._step_one(parameter, -grad if options.maximize else grad, options)
        return loss

    def _step_one(self, parameter: Tensor, grad: Tensor, options: Options) -> None:
        state = self._state_of(parameter, self._state_names(options))
        if parameter.element_size() >= dtypes.float32.itemsize:
            self._update(parameter, grad, state, options)
            return
        # In 16 bits a factor such as 0.999 would round to 1.
        wide, wide_state = parameter.float(), {name: each.float() for name, each in state.items()}
        self._update(wide, grad.float(), wide_state, options)
        for kept, updated in zip((parameter, *state.values()), (wide, *wide_state.values()), strict=True):
            if updated is not kept:
                kept.copy_(updated)

    def _initial(self, parameter: Tensor, name: str) -> Tensor:
        zeros: Tensor = (
            parameter.new_zeros((), dtype=dtypes.float32) if name == "step" else creation.zeros_like(parameter)
        )
        return zeros

    def _state_of(self, parameter: Tensor, names: list[str]) -> State:
        """These parts of the parameter's state, which are made when they are first needed."""
        known = self.state.get(parameter, {})
        missing = [name for name in names if known.get(name) is None]

        def completed() -> State:
            return {**known, **{name: self._initial(parameter, name) for name in missing}}

        def set_up() -> Callable[[], object]:
            self.state[parameter] = completed()
            return lambda: self.state.update({parameter: known}) if known else self.state.pop(parameter, None)

        if missing and current.recorder is not None and current.recorder.set_up_first(self, set_up):
            return completed()
        if missing:
            set_up()
        return {name: self.state[parameter][name] for name in names}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        _require_shapes(self.param_groups, state_dict)
        super().load_state_dict(state_dict)
        for parameter, state in self.state.items():
            if isinstance(state.get("step"), int | float):  # as older versions of PyTorch saved it
                state["step"] = self._initial(parameter, "step").fill_(state["step"])


def _require_shapes(groups: list[Group], state_dict: Mapping[str, Any]) -> None:
    """But for scalars, the state of a built-in optimizer has the shape of its parameter."""
    own, saved = (
        [each for group in listed for each in group["params"]] for listed in (groups, state_dict["param_groups"])
    )
    misfits = [
        f"{name} of parameter {key} is {list(parameter.shape)} here, but {list(value.shape)} was given"
        for key, parameter in zip(saved, own, strict=False)
        for name, value in state_dict["state"].get(key, {}).items()
        if tuple(getattr(value, "shape", ())) not in ((), parameter.shape) and name != "step"
    ]
    if misfits and len(own) == len(saved):
        raise ValueError(f"load_state_dict: {'; '.join(misfits)}")


def _require_valid(optimizer: str, options: Group) -> None:
    for name, number in options.items():
        if isinstance(number, Tensor) and number.numel() != 1:
            raise ValueError(f"{optimizer}: a tensor as {name} must have one element, got {number._type}")
        if name in _NOT_NEGATIVE and not number >= 0:
            raise ValueError(f"{optimizer}: {name} must not be negative, got {number}")
    for name in ("foreach", "differentiable"):
        if options.get("fused") and options[name]:
            raise RuntimeError(f"{optimizer}: fused and {name} cannot both be true")


def _copied(value: Any, fit: Callable[[Tensor, object], Tensor] = lambda each, _: each, name: object = None) -> Any:
    """A deep copy in which arrays are tensors. `fit` gets each of those, and its key."""
    if isinstance(value := adopted(value), Tensor):
        return fit(value.detach().clone(), name)
    if isinstance(value, dict):
        return {key: _copied(each, fit, key) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(each, fit) for each in value)
    return copy.deepcopy(value)


def _fitted(parameter: Tensor, state: Tensor, name: object) -> Any:
    """Floats, but for the step count, get the parameter's dtype."""
    keeps_dtype = name == "step" or not state.is_floating_point()
    return state.to(parameter.device, state.dtype if keeps_dtype else parameter.dtype)
