"""What the libraries and the header in this folder were built from, at ABI version 1."""

import aotgrad
from aotgrad import Dim, Spec

line = aotgrad.nn.Linear(2, 1)
line.load_state_dict({"weight": aotgrad.tensor([[1.0, 2.0]]), "bias": aotgrad.tensor([3.0])})
optimizer = aotgrad.optim.SGD(line.parameters(), lr=0.5, momentum=0.5)
ROWS = Dim("n", min=1, max=4)


@aotgrad.entry(x=Spec([ROWS, 2]), scale=float, grad=["x"])
def energy(x, scale):
    return line(x).sum() * scale


@aotgrad.entry(batch={"x": Spec([ROWS, 2]), "row": Spec([1], aotgrad.int64)}, steps=Spec([], aotgrad.int32))
def train(batch, steps):
    optimizer.zero_grad()
    loss = line(batch["x"][batch["row"]]).sum()
    loss.backward()
    optimizer.step()
    steps += 1
    return {"loss": loss, "noise": aotgrad.rand(())}
