"""`Module`, which owns parameters, buffers and other modules."""

from __future__ import annotations

import builtins
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from aotgrad.frontend.functions import creation
from aotgrad.frontend.modes import current
from aotgrad.frontend.nn import saved_state
from aotgrad.frontend.nn.backward_hooks import BackwardHook
from aotgrad.frontend.nn.hooks import ForwardHook, HookHandle, add_hook, forward_with_hooks
from aotgrad.frontend.nn.parameter import Buffer, Parameter, clear_grad, convert_in_place
from aotgrad.frontend.nn.saved_state import EXTRA_STATE, IncompatibleKeys, Slot
from aotgrad.frontend.tensor import Tensor
from aotgrad.runtime import dtypes

__all__ = ["Module", "Parameter", "shown"]

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Module:
    """A piece of a model. Subclasses call `super().__init__()` and define `forward`."""

    # An instance gets each of these when it first needs it, so that the others cost compiled calls no further guard.
    _forward_hooks: list[ForwardHook] | None = None
    _backward_hooks: list[BackwardHook] | None = None
    _compiled_call: Callable[..., Any] | None = None
    _derived: dict[str, Callable[[Module], Tensor]] | None = None
    """Attributes that are computed whenever they are read."""

    def __init__(self) -> None:
        self._parameters: dict[str, Parameter | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._modules: dict[str, Module | None] = {}
        self._transient_buffers: set[str] = set()
        self.training = True

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args, **kwargs):
            """Override it. Calling the module runs this, with the hooks."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._compiled_call or self._call_with_hooks)(*args, **kwargs)

    def _call_with_hooks(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._backward_hooks:
            return forward_with_hooks(self, self._forward_hooks or [], self._backward_hooks or [], args, kwargs)
        return self.forward(*args, **kwargs)

    def compile(self, **options: Any) -> None:
        """Compile the calls of this very module, which keeps its keys. Takes the options of `aotgrad.compile`."""
        from aotgrad.frontend.compile import compile  # which builds on this module

        self._compiled_call = compile(self._call_with_hooks, **options)

    def __getstate__(self) -> dict[str, Any]:
        """As in PyTorch, a copy is not compiled."""
        return {name: value for name, value in self.__dict__.items() if name != "_compiled_call"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """`hook(module, args)` may return new `args`, and `hook(module, args, kwargs)` a new pair."""
        return self._add_hook(ForwardHook(hook, is_pre_hook=True, with_kwargs=bool(with_kwargs)), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookHandle:
        """`hook(module, args, [kwargs,] output)` may return a new output. `always_call` runs it after an error too."""
        record = ForwardHook(hook, is_pre_hook=False, with_kwargs=bool(with_kwargs), always_call=always_call)
        return self._add_hook(record, prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> HookHandle:
        """`hook(module, grad_output)` may return new gradients for the outputs."""
        return self._add_hook(BackwardHook(hook, is_pre_hook=True), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> HookHandle:
        """`hook(module, grad_input, grad_output)` may return new gradients for the positional arguments."""
        return self._add_hook(BackwardHook(hook, is_pre_hook=False), prepend)

    def _add_hook(self, hook: ForwardHook | BackwardHook, prepend: bool) -> HookHandle:
        if current.recorder is not None:
            # With other threads running, capture would take the new hook for their doing, and not undo it.
            raise current.recorder.needs_rerun("registers a hook on a module")
        name = "_forward_hooks" if isinstance(hook, ForwardHook) else "_backward_hooks"
        return add_hook(self.__dict__.setdefault(name, []), hook, prepend)

    # Attributes

    def _registry_of(self, name: str) -> dict[str, Any] | None:
        return next((self.__dict__[each] for each in _REGISTRIES if name in self.__dict__.get(each, ())), None)

    def __getattr__(self, name: str) -> Any:
        registry = self._registry_of(name)
        if registry is not None:
            return registry[name]
        if self._derived and name in self._derived:
            return self._derived[name](self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        registry = self._registry_of(name)
        if isinstance(value, Parameter):
            self._register("_parameters", name, value, Parameter, replaces=True)
        elif isinstance(value, Module) and (registry is None or registry is not self._parameters):
            self._register("_modules", name, value, Module, replaces=True)
        elif isinstance(value, Buffer) and (registry is None or registry is self._buffers):
            self.register_buffer(name, value, value.persistent)
        elif registry is None:
            object.__setattr__(self, name, value)
        elif value is None or (registry is self._buffers and isinstance(value, Tensor)):
            registry[name] = value
        else:
            raise TypeError(f"cannot replace the parameter, buffer or module {name!r} with a {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        registry = self._registry_of(name)
        if registry is None:
            object.__delattr__(self, name)
        else:
            del registry[name]

    def __dir__(self) -> list[str]:
        members = (name for each in _REGISTRIES for name in self.__dict__.get(each, ()) if name.isidentifier())
        return sorted({*super().__dir__(), *members})

    def _register(
        self, registry: str, name: str, value: object, kind: builtins.type, *, replaces: bool = False
    ) -> None:
        if registry not in self.__dict__:
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() is called")
        if not isinstance(name, str):
            raise TypeError(f"the name of a {kind.__name__} must be a string, got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"the name of a {kind.__name__} must not be empty or contain a dot, got {name!r}")
        is_taken = name in self.__dict__ or self._registry_of(name) is not None
        if hasattr(type(self), name) or (is_taken and not replaces and name not in self.__dict__[registry]):
            raise KeyError(f"the attribute {name!r} already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, got {type(value).__name__}")
        for holder in (self.__dict__, *(self.__dict__[each] for each in _REGISTRIES if each != registry)):
            holder.pop(name, None)
        self._transient_buffers.discard(name)
        self.__dict__[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Registers a parameter under `name`."""
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keeps a tensor that is not trained. A persistent one is in `state_dict`."""
        self._register("_buffers", name, tensor, Tensor)
        if not persistent:
            self._transient_buffers.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Registers a submodule under `name`."""
        self._register("_modules", name, module, Module)

    register_module = add_module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, one must be there already."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule: expected a path and a Module, got {target!r} and {type(module).__name__}")
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if strict or hasattr(owner, name):
            owner.get_submodule(name)
        setattr(owner, name, module)

    def _find(self, target: str, kind: builtins.type) -> Any:
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name)
        if not isinstance(found, kind):
            raise AttributeError(f"{target!r} is a {type(found).__name__}, not a {kind.__name__}")
        return found

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as "layers.0.norm". The empty path is this module."""
        module: Module = self._find(target, Module) if target else self
        return module

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        parameter: Parameter = self._find(target, Parameter)
        return parameter

    def get_buffer(self, target: str) -> Tensor | None:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._buffers:
            raise AttributeError(f"{type(owner).__name__} has no buffer {name!r}")
        return owner._buffers[name]

    # Walking

    def _members(self, registry: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        for path, module in self.named_modules(None, prefix, False) if recurse else [(prefix, self)]:
            yield from (
                (_joined(path, name), each) for name, each in module.__dict__[registry].items() if each is not None
            )

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """The modules in `memo` are left out, with all that is within them."""
        memo = set() if memo is None else memo
        if self not in memo:
            memo.update([self] * bool(remove_duplicate))
            yield prefix, self
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """`children`, with their names."""
        return _listed(self._members("_modules", "", False), True)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """`parameters`, with their dotted paths."""
        return _listed(self._members("_parameters", prefix, recurse), remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """`buffers`, with their dotted paths."""
        return _listed(self._members("_buffers", prefix, recurse), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """Itself and all modules below it, each once."""
        return (each for _, each in self.named_modules(remove_duplicate=remove_duplicate))

    def children(self) -> Iterator[Module]:
        """Its direct submodules."""
        return (each for _, each in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Its parameters, by default with those of submodules, each once."""
        return (each for _, each in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Its buffers, by default with those of submodules."""
        return (each for _, each in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls a function on every submodule, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def train(self, mode: bool = True) -> Self:
        """Sets `training` on itself and all submodules."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """train(False)."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws all its parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the `.grad` of its parameters."""
        for parameter in self.parameters():
            clear_grad(parameter, set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert each parameter, gradient and buffer. PyTorch's name is kept, since models override it."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self.parameters(recurse=False):
            grad = parameter._grad
            convert_in_place(parameter, fn(parameter.data), None if grad is None else fn(grad.detach()))
        # A buffer is replaced, since whoever registered it may still use that tensor.
        self._buffers.update({name: fn(each) for name, each in self._buffers.items() if each is not None})
        return self

    def to(self, *args: Any, memory_format: Any = None, **kwargs: Any) -> Self:
        """Convert the parameters and buffers in place. A dtype applies to floats, and a format to 4 or 5 dimensions."""
        if not creation.empty(0, device="cpu").to(*args, **kwargs).is_floating_point():
            raise TypeError(f"Module.to accepts only floating point dtypes, got {args or kwargs}")

        def converted(each: Tensor) -> Any:
            target = each.new_empty(0).to(*args, **kwargs)
            each = each.to(target.device, target.dtype if each.is_floating_point() else each.dtype)
            return each.to(memory_format=memory_format) if memory_format and each.ndim in (4, 5) else each

        return self._apply(converted)

    def to_empty(self, *, device: creation.Device, recurse: bool = True) -> Self:
        """Give each parameter and buffer new memory, with no values yet. That is the way off the meta device."""
        return self._apply(lambda each: creation.empty_like(each, device=device), recurse)

    def type(self, dst_type: dtypes.dtype) -> Self:
        """Unlike `to`, this converts integers too."""
        return self._apply(lambda each: each.type(dst_type))

    def cpu(self) -> Self:
        """Moves its tensors to the CPU."""
        return self.to("cpu")

    def cuda(self, device: creation.Device | int = None) -> Self:
        """Moves its tensors to a GPU."""
        return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def half(self) -> Self:
        """Converts its floats to float16."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """Converts its floats to bfloat16."""
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        """Converts its floats to float32."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """Converts its floats to float64."""
        return self.to(dtypes.float64)

    # Saving

    def get_extra_state(self) -> Any:
        """Define this and `set_extra_state` to keep any other object in the `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Override it to take back what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def _saved_tensors(self) -> dict[str, Tensor]:
        members = (*self._parameters.items(), *self._buffers.items())
        return {name: each for name, each in members if each is not None and name not in self._transient_buffers}

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by name, not copied. They are detached, unless `keep_vars`."""
        _refuse_override(self, "_save_to_state_dict")
        state = OrderedDict() if destination is None else destination
        for name, tensor in self._saved_tensors().items():
            state[prefix + name] = tensor if keep_vars else tensor.detach()
        if type(self).get_extra_state is not Module.get_extra_state:
            state[prefix + EXTRA_STATE] = self.get_extra_state()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors or arrays in, or with `assign` take them over. If anything does not fit, nothing is changed."""
        slots = {}
        for path, module in self.named_modules(remove_duplicate=False):
            _refuse_override(module, "_load_from_state_dict")
            has_extra = type(module).set_extra_state is not Module.set_extra_state
            for name in (*module._saved_tensors(), *[EXTRA_STATE] * has_extra):
                slots[_joined(path, name)] = Slot(module, name)
        return saved_state.load(type(self).__name__, slots, state_dict, strict, assign)

    # Printing

    def extra_repr(self) -> str:
        """Override it to show options in `repr`."""
        return ""

    def _children_repr(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *self._children_repr()]
        inside = "\n".join(lines)
        if self._modules or len(lines) > 1:
            inside = f"\n{textwrap.indent(inside, '  ')}\n"
        return f"{type(self).__name__}({inside})"


def shown(module: Module, *names: str) -> str:
    """Attributes as `extra_repr` lists them."""
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)


def _refuse_override(module: Module, method: str) -> None:
    if hasattr(type(module), method):
        raise NotImplementedError(f"{type(module).__name__} defines {method}, which is not supported; edit the dict")


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _listed(pairs: Iterator[tuple[str, Any]], once_each: bool) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in pairs:
        if not once_each or id(member) not in seen:
            seen.add(id(member))
            yield name, member
