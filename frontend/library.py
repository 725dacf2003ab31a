"""Operators of the user's own: `structured_op`, `custom_op`, and `define` with `impl`."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice, takewhile
from typing import Any, TypeVar

from aotgrad.frontend import dispatch, memory
from aotgrad.frontend.autograd.callbacks import call_back
from aotgrad.frontend.autograd.function import FunctionCtx, record_call
from aotgrad.frontend.autograd.tape import Edges, Gradients, Node, edge_of
from aotgrad.frontend.modes import current, require_python, using
from aotgrad.frontend.outputs import MetaContext, supplied_outputs, tensors_in
from aotgrad.frontend.tensor import Tensor
from aotgrad.ir import ops
from aotgrad.runtime.devices import META

F = TypeVar("F", bound=Callable[..., Any])
OPERATORS: dict[str, Operator] = {}


class Operator:
    """What the three kinds share: a qualified name, an optional derivative, and a function for meta tensors."""

    def __init__(self, qualname: str) -> None:
        if not re.fullmatch(r"\w+::\w+", qualname):
            raise ValueError(f"an operator's name has the form 'namespace::name', got {qualname!r}")
        self.__name__ = qualname
        self._derivative: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None
        self._fake: Callable[..., Any] | None = None
        self._kernel: Callable[..., Any] | None = None
        OPERATORS[qualname] = self

    def __repr__(self) -> str:
        return f"<operator {self.__name__}>"

    @property
    def default(self) -> Operator:
        return self

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """`setup_context(ctx, inputs, output)` saves what `backward(ctx, *grads)` needs."""
        self._derivative, self._setup_context = backward, setup_context

    def register_fake(self, fake: F, /) -> F:
        """`fake` takes meta tensors, and returns meta tensors like the real results."""
        self._fake = fake
        return fake

    def _guard(self) -> None:
        """An operator that is looked up by name is in no variable of the user's."""
        if (recorder := current.recorder) is not None:
            with recorder.calling_back(f"the operator {self.__name__}"):
                recorder.reach.visit(
                    f"{recorder.script.constant(OPERATORS)}[{self.__name__!r}]", OPERATORS[self.__name__], self.__name__
                )
                recorder.reach.visit(recorder.script.constant(self), self, self.__name__)

    def _run_kernel(self, args: Sequence[Any], kwargs: Mapping[str, Any], mutated: Sequence[Tensor]) -> Any:
        is_meta = dispatch.common_device(self.__name__, tensors_in([*args, *kwargs.values()])) is META
        kernel = self._fake if is_meta else self._kernel
        if kernel is None:
            missing = "no function for meta tensors; see register_fake" if is_meta else "no kernel; see library.impl"
            raise NotImplementedError(f"{self.__name__} has {missing}")
        versions = [(counter, counter.value) for each in mutated if (counter := each._here()._counter)]
        result = call_back("kernel", kernel, *args, **kwargs)
        for counter, version in versions:
            counter.value = max(counter.value, version + 1)
        return result

    def _differentiable(
        self,
        compute: Callable[[], Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        overwritten: Tensor | None = None,
    ) -> Any:
        """Run `compute` as one node. If it writes to the first argument, `overwritten` is what that held.

        Lists of tensors are spread out, since a node's slots hold one tensor each.
        """
        widths, is_list = tuple(len(x) if _is_tensor_list(x) else None for x in args), False

        def forward(ctx: FunctionCtx) -> Any:
            nonlocal is_list
            output, flags = compute(), iter(ctx.needs_input_grad)
            is_list = isinstance(output, list)
            vars(ctx).update(_returns_list=is_list, _widths=widths)
            ctx.needs_input_grad = tuple(next(flags) if n is None else tuple(islice(flags, n)) for n in widths)
            if overwritten is not None:
                ctx.mark_dirty(args[0])
            if self._setup_context is not None and any(ctx._edges):
                inputs = tuple(args) if overwritten is None else (overwritten, *args[1:])
                given = {
                    "ctx": ctx,
                    "inputs": inputs,
                    **({"keyword_only_inputs": dict(kwargs)} if kwargs else {}),
                    "output": output,
                }
                by_name = inspect.signature(self._setup_context).parameters.keys() >= given.keys()
                call_back(
                    "function", self._setup_context, *(() if by_name else given.values()), **(given if by_name else {})
                )
            return tuple(output) if is_list else output

        result = record_call(self, forward, [item for x in args for item in (x if _is_tensor_list(x) else [x])])
        return list(result) if is_list else result

    def backward(self, ctx: Any, *grads: Any) -> Any:
        if self._derivative is None:
            raise RuntimeError(f"cannot differentiate {self.__name__}; give it a derivative with register_autograd")
        returned = self._derivative(ctx, list(grads)) if ctx._returns_list else self._derivative(ctx, *grads)
        results = returned if isinstance(returned, tuple) else (returned,)
        widths = (*ctx._widths, *[None] * len(results))
        return tuple(
            item for x, n in zip(results, widths, strict=False) for item in ([x] if n is None else x or [None] * n)
        )

    def jvp(self, ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(f"{self.__name__} does not support forward mode")


def _is_tensor_list(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value)


class StructuredOp(Operator):
    def __init__(self, qualname: str, meta: Callable[..., object], kernel: Callable[..., object]) -> None:
        super().__init__(qualname)
        self._meta, self._kernel = meta, kernel

    def __call__(self, *args: Any, out: Any = None) -> Any:
        self._guard()
        if out is None:
            return self._differentiable(lambda: self._run(args, []), args, {})
        return self._run(args, supplied_outputs(self.__name__, out, tensors_in(args)))

    def inplace(self, input: Tensor, *args: Any) -> Any:
        """Put the first output into the first argument."""
        self._guard()
        inputs = tensors_in([input, *args])
        if current.modes.records and any(each.requires_grad for each in inputs):
            dispatch.require_writable(self.__name__, input._rebased(), True)
            return self._differentiable(
                lambda: self._run((input, *args), [input], in_place=True), (input, *args), {}, ops.copy(input)
            )
        return self._run((input, *args), supplied_outputs(self.__name__, input, inputs), in_place=True)

    def _run(self, args: Sequence[Any], supplied: Sequence[Tensor], in_place: bool = False) -> Any:
        context, kernel = MetaContext(self.__name__, tensors_in(args), supplied, in_place=in_place), self._kernel
        assert kernel is not None
        with using(grad=False):
            with context._checking():
                call_back("meta function", self._meta, context, *args)
                context._declared()
            results = context._fill(lambda outputs: call_back("kernel", kernel, *args, *outputs))
        return results[0] if len(results) == 1 else tuple(results)


def structured_op(name: str, *, meta: Callable[..., object], kernel: Callable[..., object]) -> StructuredOp:
    """An op made of `meta(ctx, *args)`, which declares outputs, and `kernel(*args, *outputs)`, which fills them.

    It provides `op(*args)`, `op(*args, out=...)` and `op.inplace(*args)`.
    """
    return StructuredOp(name, meta, kernel)


class CustomOp(Operator):
    def __init__(self, qualname: str, kernel: Callable[..., Any], mutates_args: Iterable[str] | str) -> None:
        names = list(inspect.signature(kernel).parameters)
        self._mutated = tuple(names if mutates_args == "unknown" else mutates_args)
        if isinstance(mutates_args, str) != (mutates_args == "unknown") or not set(self._mutated) <= set(names):
            raise ValueError(f"{qualname}: mutates_args must list some of {names}, got {mutates_args!r}")
        super().__init__(qualname)
        self._kernel = self._original = kernel

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        if self._mutated:
            raise RuntimeError(f"{self.__name__} mutates its arguments, so it cannot have a derivative")
        super().register_autograd(backward, setup_context=setup_context)

    def register_kernel(self, device_types: str | Sequence[str] | None, fn: Callable[..., Any] | None = None, /) -> Any:
        """Replace the kernel. Also works as a decorator."""
        return impl(self.__name__, device_types or "cpu", fn)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._guard()
        call = inspect.signature(self._original).bind(*args, **kwargs)
        call.apply_defaults()

        def compute() -> Any:
            result = self._run_kernel(
                call.args, call.kwargs, tensors_in(call.arguments[name] for name in self._mutated)
            )
            seen = tensors_in(call.arguments.values())
            for output in tensors_in([result]):
                if any(memory.may_alias(output._here(), each._here()) for each in seen):
                    raise RuntimeError(f"{self.__name__} returned an input, or memory that it shares; return a clone()")
                seen.append(output)
            return result

        return self._differentiable(compute, call.args, call.kwargs)


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: Iterable[str] | str,
    device_types: Any = None,
    schema: str | None = None,
) -> Any:
    """Make a function an operator, which autograd does not look into. Also works as a decorator."""
    _require_cpu("custom_op", device_types or "cpu")
    if fn is None:
        return lambda kernel: CustomOp(name, kernel, mutates_args)
    return CustomOp(name, fn, mutates_args)


def _require_cpu(op: str, types: str | Sequence[str]) -> None:
    if not {each.lower() for each in ([types] if isinstance(types, str) else types)} & {
        "cpu",
        "default",
        "compositeexplicitautograd",
    }:
        raise NotImplementedError(f"{op}: kernels for {types!r} are not supported")


class NotImplementedBackward(Node):
    """Warns, and passes gradients on to whatever history the kernel recorded."""

    __slots__ = ("_op",)

    def __init__(self, op: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        super().__init__([edge_of(each) for each in (*outputs, *inputs)], [each._type for each in outputs])
        self._op = op

    def _backward(self, grads: Mapping[int, Tensor], wanted: Edges, release: bool) -> Gradients:
        require_python(f"differentiates {self._op}, which warns")
        warnings.warn(f"{self._op} has no derivative, so gradients may be wrong; see register_autograd", stacklevel=2)
        return [grads.get(position) for position in range(len(wanted))]


class DefinedOp(Operator):
    def __init__(self, qualname: str, schema: str) -> None:
        match = re.fullmatch(r"\s*\((.*)\)\s*->.+", schema)
        if match is None:
            raise ValueError(f"{qualname}: expected a schema such as '(Tensor x) -> Tensor', got {schema!r}")
        if qualname in OPERATORS:
            raise RuntimeError(f"the operator {qualname} is defined already")
        super().__init__(qualname)
        parameters = [each.partition("=")[0].split() for each in re.split(r",(?![^\[]*\])", match[1])]
        positional = list(takewhile(lambda words: words != ["*"], filter(None, parameters)))
        self._names = tuple(words[-1] for words in positional)
        self._mutated = tuple(words[-1] for words in parameters if words and "!" in words[0])
        self._is_composite = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._guard()
        if self._is_composite and self._derivative is None and self._kernel is not None:
            return call_back("kernel", self._kernel, *args, **kwargs)
        while len(args) < len(self._names) and self._names[len(args)] in kwargs:
            args = (*args, kwargs.pop(self._names[len(args)]))
        mutated = tensors_in(
            {**dict(zip(self._names, args, strict=False)), **kwargs}.get(name) for name in self._mutated
        )
        if self._derivative is not None:
            return self._differentiable(lambda: self._run_kernel(args, kwargs, mutated), args, kwargs)
        result, inputs = self._run_kernel(args, kwargs, mutated), tensors_in([*args, *kwargs.values()])
        if not current.modes.records or not any(each.requires_grad for each in inputs):
            return result
        items = list(result) if isinstance(result, list | tuple) else [result]
        floats = [
            position for position, each in enumerate(items) if isinstance(each, Tensor) and each.is_floating_point()
        ]
        node = NotImplementedBackward(self.__name__, [items[position] for position in floats], inputs)
        for output_nr, position in enumerate(floats):
            output = items[position]._rebased()
            if any(output is each._here() for each in mutated):
                history = dispatch.history_after_write(output, node._standing_for(output.detach(), output_nr))
                output._root()._adopt_history(history)
            else:  # through a view, since the result may be a tensor whose history has to stay
                view = ops.reshape(output, shape=output._type.shape) if output._requires_grad else output
                items[position] = node._standing_for(view, output_nr)
        return type(result)(items) if type(result) in (list, tuple) else items[0]


def define(qualname: str, schema: str) -> None:
    """Declare `aotgrad.ops.<namespace>.<name>`. Arguments marked as in `Tensor(a!)` count as written."""
    DefinedOp(qualname, schema)


def _operator(op: str | Operator) -> Operator:
    if isinstance(op, str) and op not in OPERATORS:
        raise RuntimeError(f"no operator {op} is defined")
    return OPERATORS[op] if isinstance(op, str) else op


def impl(qualname: str, types: str | Sequence[str], func: Callable[..., Any] | None = None) -> Any:
    """Give a defined operator its kernel: for "cpu", "default", "meta" or "CompositeImplicitAutograd"."""
    if func is None:
        return lambda kernel: impl(qualname, types, kernel)
    operator = _operator(qualname)
    if isinstance(types, str) and types.lower() == "meta":
        return operator.register_fake(func)
    if types == "CompositeImplicitAutograd":
        vars(operator)["_is_composite"] = True
    else:
        _require_cpu("impl", types)
    if isinstance(types, str) and types.lower() != "cpu" and operator._fake is None:
        operator._fake = func  # a kernel for all devices
    operator._kernel = func
    return func


def register_fake(op: str | Operator, func: Callable[..., Any] | None = None, /) -> Any:
    """`register_fake` of an operator, by name. Also works as a decorator."""
    return _operator(op).register_fake if func is None else _operator(op).register_fake(func)


def register_autograd(
    op: str | Operator, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
) -> None:
    """`register_autograd` of an operator, by name."""
    _operator(op).register_autograd(backward, setup_context=setup_context)


class Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        qualname = f"{vars(self).get('_name')}::{name}"
        if qualname not in OPERATORS:
            raise AttributeError(f"no operator {qualname} is defined")
        return OPERATORS[qualname]
