"""Reading, writing, copying, saving and loading an instance's state."""

import copy
import json
import os
import resource
import struct
import threading

import libraries
import numpy as np
import pytest
import safetensors.numpy

import aotgrad
import aotgrad.nn.functional as F
from aotgrad import Spec, entry, nn, optim
from aotgrad.runtime import dtypes

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def network(torch=aotgrad):
    """The first layer is frozen, one is tied to it, and one is never used."""
    layers = torch.nn.ModuleDict({name: torch.nn.Linear(3, 3) for name in ("frozen", "head", "tied", "unused")})
    layers["norm"] = torch.nn.BatchNorm1d(3)
    layers["tied"].weight = layers["head"].weight
    layers["frozen"].requires_grad_(False)
    return layers


def forward(model, x):
    return model["tied"](model["norm"](model["head"](model["frozen"](x)).tanh()))


def entries():
    aotgrad.manual_seed(0)
    model = network()
    optimizer = optim.Adam([each for each in model.parameters() if each.requires_grad], 0.05)

    @entry(x=Spec([4, 3]))
    def step(x):
        optimizer.zero_grad()
        (loss := F.mse_loss(forward(model.train(), F.dropout(x)), x)).backward()
        optimizer.step()
        return loss

    return {"step": step, "predict": entry(x=Spec([4, 3]))(lambda x: forward(model.eval(), x))}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return libraries.build(entries(), tmp_path_factory.mktemp("state")).library


@pytest.fixture
def library(path):
    return aotgrad.load_library(path)


def losses(library, count=3):
    return [library.step(X).item() for _ in range(count)]


def test_tensors_are_read_and_written_by_name(library):
    assert {f"model.{key}" for key in network().state_dict()} < set(library.state)
    before = library.predict(X)
    library.state["model.tied.weight"] = np.eye(3, dtype=np.float32)[::-1]
    assert library.state["model.head.weight"].tolist() == np.eye(3)[::-1].tolist()
    assert not np.allclose(library.predict(X), before)
    with pytest.raises(ValueError, match=r"must be float32\[3\], got shape \[2\]"):
        library.state["model.head.bias"] = [1, 2]
    with pytest.raises(TypeError, match="got float64"):
        library.state["model.head.bias"] = np.ones(3)
    with pytest.raises(KeyError):
        library.state["model.head"]


def test_reset_and_copy(library):
    first = losses(library)
    twin = copy.copy(library)
    assert losses(library) == losses(twin) != first
    library.state["model.frozen.bias"] = [1, 2, 3]
    library.state.reset()
    assert losses(library) == first


def test_a_write_to_a_shared_weight_stays_within_its_instance(library, path):
    original = library.state["model.frozen.bias"].tolist()
    library.state["model.frozen.bias"] = [1, 2, 3]
    twin = copy.copy(library)
    twin.state["model.frozen.bias"] = [4, 5, 6]
    third = copy.copy(library)
    del library
    seen = [each.state["model.frozen.bias"].tolist() for each in (aotgrad.load_library(path), third, twin)]
    assert seen == [original, [1, 2, 3], [4, 5, 6]]
    assert twin.state["model.frozen.weight"].tolist() == third.state["model.frozen.weight"].tolist()


def test_instances_train_side_by_side(library):
    twins, results = [copy.copy(library) for _ in range(4)], []
    threads = [threading.Thread(target=lambda each=each: results.append(losses(each, 200))) for each in twins]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [losses(library, 200)] * 4


@pytest.mark.parametrize("seed", [0, 7, -1, 2**63 + 5])
def test_seeding_is_as_in_python(built, seed):
    own = aotgrad.Generator()
    library = built(draw=entry()(lambda: (aotgrad.rand(5), aotgrad.rand(5, generator=own))))
    library.state.seed(seed)
    aotgrad.manual_seed(seed), own.manual_seed(seed + 1)
    assert [each.tolist() for each in library.draw()] == [aotgrad.rand(5, generator=g).tolist() for g in (None, own)]


def test_training_resumes_bit_for_bit(library, path, tmp_path):
    losses(library)
    library.state.save(tmp_path / "all.safetensors")
    assert (tmp_path / "all.safetensors").read_bytes() == library.state.to_bytes()
    assert safetensors.numpy.load_file(tmp_path / "all.safetensors").keys() == library.state.keys()
    resumed = aotgrad.load_library(path)
    resumed.state.load(tmp_path / "all.safetensors")
    assert losses(resumed) == losses(library)


def test_a_module_trained_here_opens_in_python(library, tmp_path):
    losses(library)
    library.state.save(tmp_path / "model.safetensors", "model")
    model = network()
    model.load_state_dict(aotgrad.load(tmp_path / "model.safetensors"))
    np.testing.assert_allclose(forward(model.eval(), aotgrad.tensor(X)).detach(), library.predict(X), atol=1e-5)


def test_a_module_saved_in_python_opens_here(library, tmp_path):
    model = network().eval()
    aotgrad.save(model.state_dict(), tmp_path / "model.safetensors")
    library.state.load(tmp_path / "model.safetensors", "model")
    assert all(np.array_equal(library.state[f"model.{name}"], each) for name, each in model.state_dict().items())


def test_modules_travel_to_pytorch_and_back(library, tmp_path):
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    losses(library)
    library.state.save(file := tmp_path / "model.safetensors", "model")
    model = network(torch).eval()
    model.load_state_dict(files.load_file(file))
    np.testing.assert_allclose(forward(model, torch.tensor(X)).detach(), library.predict(X), atol=1e-5)
    files.save_model(model := network(torch).eval(), file)  # which keeps one of the tied weights
    library.state.load(file, "model")
    np.testing.assert_allclose(forward(model, torch.tensor(X)).detach(), library.predict(X), atol=1e-5)


def test_any_dtype_shape_and_name_is_stored(built, tmp_path):
    tensors = {each._name: aotgrad.arange(3).to(each) for each in dtypes.ALL}
    tensors |= {'qu"o\\te\n': aotgrad.ones(()), "é€😀": aotgrad.ones(0, 2), "strided": aotgrad.rand(2, 3).t()}
    library = built(touch=entry()(lambda: [each.clone() for each in tensors.values()]))
    library.state.save(tmp_path / "file", "tensors")
    loaded = aotgrad.load(tmp_path / "file")
    assert {k: (x.dtype, x.tolist()) for k, x in loaded.items()} == {
        k: (x.dtype, x.tolist()) for k, x in tensors.items()
    }
    header, data = parsed(library.state.to_bytes("tensors"))
    library.state.load_bytes(packed(header, bytes(len(data))), "tensors")  # whose names are now escaped
    assert not any(each.any() for each in library.state.values())


def parsed(content):
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length]), content[8 + length :]


def packed(header, data):
    text = header if isinstance(header, bytes) else json.dumps(header, indent=1).encode()
    return struct.pack("<Q", len(text)) + text + data


def edited(key, **fields):
    return lambda header, data: packed({**header, key: {**header[key], **fields}}, data)


def without(key):
    def drop(header, data):
        tensors = safetensors.numpy.load(packed(header, data))
        return safetensors.numpy.save({name: each for name, each in tensors.items() if name != key})

    return drop


DAMAGES = [
    (lambda header, data: b"", "truncated, to 0 bytes"),
    (lambda header, data: b"PK\3\4" + bytes(99), "not safetensors"),
    (lambda header, data: packed(header, data)[:200], "truncated, within its header"),
    (lambda header, data: packed(header, data[:-1]), "truncated, within"),
    (lambda header, data: packed(header, data + b"!"), "1 bytes too many"),
    (lambda header, data: packed(json.dumps(header).encode()[:-1], data), "header is damaged"),
    (lambda header, data: packed(json.dumps(header).encode() + b"x", data), "header is damaged"),
    (lambda header, data: packed({**header, "extra": header["head.bias"]}, data), "has extra, which model lacks"),
    (lambda header, data: packed(json.dumps(header).replace("tied.bias", "head.bias").encode(), data), "twice"),
    (edited("head.bias", dtype="I32"), r"model\.head\.bias is F32\[3\] here, but I32\[3\] in the file"),
    (edited("head.weight", shape=[9]), r"F32\[3,3\] here, but F32\[9\]"),
    (edited("head.bias", shape=[3] + [1] * 200), r"but F32\[3,1,1"),
    (edited("head.bias", shape=[-3]), "header is damaged"),
    (edited("head.bias", data_offsets=[0, 12]), "header is damaged"),
    (edited("head.bias", data_offsets=[2**64, 2**64 + 12]), "header is damaged"),
    (edited("__metadata__", aotgrad="2"), "has version 2; this library reads up to 1"),
    (without("unused.bias"), "the file lacks unused.bias"),
    (lambda header, data: packed(header, bytes(range(256)).ljust(len(data))[: len(data)]), "is tied to another tensor"),
]


@pytest.mark.parametrize(("damage", "problem"), DAMAGES)
def test_a_failed_load_changes_nothing(library, damage, problem):
    content = library.state.to_bytes("model")
    losses(library)
    before = library.state.to_bytes()
    with pytest.raises(ValueError, match=problem):
        library.state.load_bytes(damage(*parsed(content)), "model")
    assert library.state.to_bytes() == before


def test_a_load_of_scrambled_bytes_fails_or_reads_the_data_as_it_lies(library):
    content, random, refused = library.state.to_bytes("model"), np.random.default_rng(0), 0
    for _ in range(3000):
        changed = bytearray(content)
        changed[random.integers(len(content))] = random.choice([*b'"\\{}[],:0189u \0\xff'])
        try:
            library.state.load_bytes(changed, "model")
        except ValueError:
            refused += 1
            continue
        data = bytes(changed[8 + struct.unpack_from("<Q", content)[0] :])
        assert parsed(library.state.to_bytes("model"))[1] == data
    assert 1500 < refused < 3000


def test_files_that_cannot_be_used_are_named(library, tmp_path):
    library.state.save(tmp_path / "weights", "model")
    for act, file, part, error, problem in [
        (library.state.load, "missing", None, OSError, "cannot read .*missing: No such file"),
        (library.state.load, "", None, OSError, "not a plain file"),
        (library.state.load, "weights", None, ValueError, 'pass the part "model"'),
        (library.state.load, "weights", "mode", KeyError, "no part named mode"),
        (library.state.save, "missing/weights", None, OSError, "cannot write .*: No such file"),
        (library.state.save, "", None, OSError, "not a plain file"),
    ]:
        with pytest.raises(error, match=problem):
            act(tmp_path / file, part)
    assert os.listdir(tmp_path) == ["weights"]


def test_a_save_that_fails_leaves_the_old_file(library, tmp_path):

    (tmp_path / "state").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            library.state.save(tmp_path / "state")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"state": b"old"}


def test_a_save_keeps_links_and_permissions(library, tmp_path):
    (tmp_path / "state").touch(0o600)
    (tmp_path / "link").symlink_to("state")
    library.state.save(tmp_path / "link")
    assert (tmp_path / "state").read_bytes() == library.state.to_bytes()
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o600


def test_weights_in_a_side_file(library, tmp_path):
    built = libraries.build(entries(), tmp_path, side_file=True)
    weight = library.state["model.frozen.weight"].tobytes()
    assert weight not in built.library.read_bytes()
    loaded = aotgrad.load_library(built.library)
    loaded.selftest()
    assert losses(loaded) == losses(library)

    built.files[-1].unlink()
    empty = aotgrad.load_library(built.library)
    for act in (lambda: empty.predict(X), empty.state.to_bytes, empty.selftest, lambda: empty.state["model.head.bias"]):
        with pytest.raises(RuntimeError, match="is not embedded in this library, and has not been loaded yet"):
            act()
    empty.state.load_bytes(library.state.to_bytes("model"), "model")
    assert copy.copy(empty).predict(X).tolist() == library.predict(X).tolist()


def test_buffers_that_a_module_does_not_save_stay_out_of_its_file(built):
    model = nn.Linear(1, 1)
    model.register_buffer("calls", aotgrad.zeros(()), persistent=False)
    library = built(call=entry(x=Spec([1]))(lambda x: model(x) + model.calls.add_(1)))
    assert sorted(safetensors.numpy.load(library.state.to_bytes("model"))) == ["bias", "weight"]
    assert "model.calls" in safetensors.numpy.load(library.state.to_bytes())


def test_a_tensor_cannot_take_the_key_of_a_files_metadata(built):
    __metadata__ = aotgrad.ones(1)
    library = built(f=entry()(lambda: __metadata__ * 2))
    library.state.load_bytes(library.state.to_bytes())
    assert list(library.state) == ["__metadata___"]
