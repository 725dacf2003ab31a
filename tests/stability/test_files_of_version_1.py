"""What earlier releases stored still opens. Never write these files anew."""

import json
import math
import pickle
import pickletools
from pathlib import Path

import safetensors

import aotgrad
from aotgrad import nn

CHECKPOINT, PICKLE = (Path(__file__).with_name(name) for name in ("checkpoint.safetensors", "tensors.pickle"))
WEIGHT = nn.Parameter, aotgrad.float32, (3, 1), True, [[0, 1, 2], [3, 4, 5]]


def described(x):
    return type(x), x.dtype, x.stride(), x.requires_grad, x.tolist()


def test_a_checkpoint_opens():
    loaded = aotgrad.load(CHECKPOINT)
    weight, column = loaded["weight"], loaded["column"]
    assert described(weight) == WEIGHT
    assert (weight.note, column.data_ptr() - weight.data_ptr(), column.tolist()) == ("tied", 4, [1, 4])
    assert loaded["again"] is weight and loaded["meta"].is_meta and loaded["generator"].initial_seed() == 7
    assert (loaded["scale"].dtype, loaded["scale"].item()) == (aotgrad.bfloat16, -1.5)
    assert (loaded["transposed"].stride(), loaded["transposed"].tolist()) == ((1, 3), [[0, 3], [1, 4], [2, 5]])
    assert repr(loaded["arrays"]) == "[array([0, 1], dtype=uint32), np.float64(0.5)]"
    assert loaded["facts"] == [
        aotgrad.Size([2, 3]), aotgrad.int8, aotgrad.device("cpu"), {0: (None, True, 0.1, -math.inf)}, b"\0", {1}, {2},
        {"a": 1}, {3: 1},
    ]  # fmt: skip


def test_a_checkpoint_is_still_written_that_way(tmp_path):
    def content(file):
        data = file.read_bytes()
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        return metadata, dict(safetensors.deserialize(data))

    aotgrad.save(aotgrad.load(CHECKPOINT), tmp_path / "again")
    assert content(tmp_path / "again") == content(CHECKPOINT)


def test_a_pickle_opens():
    loaded = pickle.loads(PICKLE.read_bytes())
    weight, column, buffer = loaded["weight"], loaded["column"], loaded["buffer"]
    assert described(weight) == WEIGHT
    assert (weight.note, column.data_ptr() - weight.data_ptr(), column.tolist()) == ("tied", 4, [1, 4])
    assert described(buffer) == (nn.Buffer, aotgrad.bfloat16, (), False, -1.5)
    assert loaded["again"] is weight and loaded["meta"].is_meta and loaded["meta"].stride() == (1, 3)
    assert loaded["facts"] == [aotgrad.int8, aotgrad.device("cpu"), aotgrad.Size([2, 3]), aotgrad.channels_last]


def test_a_new_pickle_names_only_public_modules():
    content = pickle.dumps([pickle.loads(PICKLE.read_bytes()), aotgrad.strided], protocol=3)
    modules = {name.split()[0] for op, name, _ in pickletools.genops(content) if op.name == "GLOBAL"}
    assert modules == {"aotgrad", "aotgrad.nn", "aotgrad.serialization"}
    assert pickle.loads(content)[1] is aotgrad.strided


def test_a_stored_generator_goes_on_with_the_same_numbers():
    options = {"generator": pickle.loads(PICKLE.read_bytes())["generator"]}
    assert aotgrad.rand(2, **options).tolist() == [0.9120995402336121, 0.08267146348953247]
    normal = aotgrad.randn(2, dtype=aotgrad.float64, **options)
    assert [round(each, 9) for each in normal.tolist()] == [-1.470714607, -0.00483971]
    assert aotgrad.randint(1000, (2,), **options).tolist() == [144, 804]
