"""Offsets beyond 2^31 and 2^32 elements. The memory is reserved, but most of it is never touched."""

import mmap

import numpy as np
import pytest
from libraries import loaded
from sweeps import ALL_ROWS

import aotgrad
import aotgrad.nn.functional as F

COLUMNS = 1 << 20
MAP_NORESERVE = 0x4000
WAYS = ["eager", "compiled", "compiled for any size", "built", "built for any size"]


def untouched(rows, dtype):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, rows * COLUMNS * np.dtype(dtype).itemsize, flags), dtype).reshape(rows, COLUMNS)


def run(way, function, table, index, folder):
    """The results as arrays. The table's first size is the one that may vary."""
    if way.startswith("built"):
        rows = aotgrad.Dim("n", min=2048) if "any" in way else len(table)
        specs = {"table": ([rows, COLUMNS], table), "index": (index.shape, index)}
        specs = {name: aotgrad.Spec(shape, getattr(aotgrad, x.dtype.name)) for name, (shape, x) in specs.items()}
        return loaded({"f": aotgrad.entry(**specs)(function)}, folder, selftest=False).f(table, index)
    if way != "eager":
        function = aotgrad.compile(function, fullgraph=True, dynamic="any" in way)
    return [each.numpy() for each in function(aotgrad.from_numpy(table), aotgrad.from_numpy(index))]


def far_apart(table, index):
    flat, corners = table.view(-1), table[::512, -8:]
    table[index // COLUMNS, 1] = 9
    table[-1, 2:4] += 1
    return (
        flat[-3:] + 1,
        flat[index],
        flat.gather(0, index),
        F.embedding(index // COLUMNS, table)[:, -1].clone(),
        table[:, -1].sum(),
        table.T[-2:].argmax(1),
        corners.T @ corners,
        table[:, -40:].T @ table[:, -24:],
        table[:, -1].cumsum(0)[-1],
        table[:, -1].sort(descending=True, stable=True).indices[:3],
    )


@pytest.mark.parametrize("way", WAYS if ALL_ROWS else ["eager", "compiled", "built for any size"])
def test_elements_far_apart(way, tmp_path):
    table, marked = untouched(4097, np.float32), np.array([1, 2048, 4096])
    table[marked, -1] = 1, 2, 3
    found = run(way, far_apart, table, marked * COLUMNS + COLUMNS - 1, tmp_path)
    corners, edge = table[::512, -8:], table[:, -40:]
    expected = [1, 1, 4], *[[1, 2, 3]] * 3, 6, [0, 4096], corners.T @ corners, edge.T @ edge[:, 16:], 6, marked[::-1]
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
    assert table[marked, 1].tolist() == [9] * 3 and table[-1, :5].tolist() == [0, 9, 1, 1, 0]


def everywhere(table, index):
    shifted = table + 1
    return shifted, shifted.view(-1)[index], shifted.amax(), shifted.amax(0)[-2:], shifted.amax(1)[-2:]


def counted(table, index):
    return table.add(1).sum(), table.argmax()


@pytest.mark.skipif(not ALL_ROWS, reason="takes 3 GB")
@pytest.mark.parametrize("way", WAYS)
def test_every_element(way, tmp_path):
    table = untouched(2049, np.uint8)
    table[-1, -1], ends = 6, np.array([0, table.size - 1])
    shifted, *others = run(way, everywhere, table, ends, tmp_path / "first")
    assert [each.tolist() for each in others] == [[1, 7], 7, [1, 7], [1, 7]]
    assert shifted.min() == 1 and shifted[-1, -2:].tolist() == [1, 7]
    if way != "eager":  # which would first make 16 GB of int64
        assert [x.item() for x in run(way, counted, table, ends, tmp_path / "second")] == [table.size + 6, ends[1]]
