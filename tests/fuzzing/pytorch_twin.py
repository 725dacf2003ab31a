"""PyTorch, with aotgrad's control flow spelled as the Python that it stands for."""

import types
from functools import cache

import numpy as np

from aotgrad.runtime import dtypes


@cache
def pytorch():
    import torch
    from torch.utils import _pytree as trees

    def mapped(function, *given):
        return trees.tree_map(lambda *leaves: None if leaves[0] is None else function(*leaves), *given)

    def scan(body, carry, xs=None, length=None):
        ys = []
        for t in range(length if xs is None else len(trees.tree_leaves(xs)[0])):
            carry, y = body(mapped(copy, carry), mapped(lambda x, t=t: copy(x[t]), xs))
            ys.append(y)
        if not ys:
            raise NotImplementedError("without a step, Python cannot know the types of the results")
        return mapped(copy, carry), mapped(lambda *rows: torch.stack(rows), *ys)

    def while_loop(keep_going, body, carry, max_steps=None):
        steps = 0
        while steps != max_steps and keep_going(*carry):
            carry, steps = body(*mapped(copy, carry)), steps + 1
        return mapped(copy, carry)

    def cond(predicate, if_true, if_false, operands=()):
        return mapped(copy, (if_true if predicate else if_false)(*operands))

    def vmap(function):
        return lambda *xs: scan(lambda _, rows: (None, function(*rows)), None, xs)[1]

    def copy(x):
        return x.clone(memory_format=torch.contiguous_format)

    def randint(*_, **__):
        raise NotImplementedError("PyTorch draws other numbers")

    torch.set_num_threads(1)
    own = {"scan": scan, "while_loop": while_loop, "cond": cond, "vmap": vmap, "randint": randint}
    return types.SimpleNamespace(**{**vars(torch), **own})


def from_numpy(array):
    if array.dtype == dtypes.bfloat16._numpy:
        return pytorch().from_numpy(array.view(np.int16)).view(pytorch().bfloat16)
    return pytorch().from_numpy(array)


def to_numpy(tensor):
    if tensor.dtype is pytorch().bfloat16:
        return tensor.detach().view(pytorch().int16).numpy().view(dtypes.bfloat16._numpy)
    return tensor.detach().numpy()
