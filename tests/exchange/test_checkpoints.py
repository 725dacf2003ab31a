"""`save` and `load`."""

import argparse
import collections
import io
import json
import math
import os
import pickle
import random
import resource
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from test_pickling import saved_and_loaded

import aotgrad
from aotgrad import nn, optim
from aotgrad.optim import lr_scheduler
from aotgrad.runtime import dtypes


def content_of(value):
    aotgrad.save(value, file := io.BytesIO())
    return file.getvalue()


def tied(library=aotgrad):
    model = library.nn.Sequential(library.nn.Linear(3, 3), library.nn.BatchNorm1d(3), library.nn.Linear(3, 3))
    model[2].weight = model[0].weight
    return model


class Run:
    def __init__(self, compiled):
        self.model, self.noise = nn.Sequential(tied(), nn.Dropout()), aotgrad.Generator()
        self.optimizer = optim.AdamW(self.model.parameters())
        self.scheduler = lr_scheduler.OneCycleLR(self.optimizer, 0.1, total_steps=10)
        self.step = aotgrad.compile(self.step, fullgraph=True) if compiled else self.step

    def step(self):
        self.optimizer.zero_grad()
        (loss := self.model(aotgrad.randn(4, 3, generator=self.noise)).square().mean()).backward()
        self.optimizer.step()
        return loss.detach()

    def losses(self):
        return [(self.step().item(), self.scheduler.step())[0] for _ in range(3)]


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_training_resumes_bit_for_bit(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("AOTGRAD_CACHE_DIR", str(tmp_path))
    parts, run, resumed = ["model", "optimizer", "scheduler"], Run(compiled), Run(compiled)
    run.losses()
    state = {name: getattr(run, name).state_dict() for name in parts}
    aotgrad.save({**state, "noise": run.noise, "random": aotgrad.get_rng_state()}, tmp_path / "run")
    expected = run.losses()

    loaded = aotgrad.load(str(tmp_path / "run"), map_location="cpu", weights_only=True)
    for name in parts:
        getattr(resumed, name).load_state_dict(loaded[name])
    resumed.noise = loaded["noise"]
    aotgrad.set_rng_state(loaded["random"])
    assert resumed.losses() == expected
    aotgrad.testing.assert_close(resumed.model.state_dict(), run.model.state_dict(), rtol=0, atol=0)


def test_the_state_of_every_scheduler_survives():
    optimizer = optim.SGD(tied().parameters(), momentum=0.9)
    schedulers = [
        lr_scheduler.MultiStepLR(optimizer, [1, 1, 3]),
        lr_scheduler.LambdaLR(optimizer, lambda epoch: np.cos(epoch)),
        lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 3),
        lr_scheduler.CyclicLR(optimizer, 0.1, 1),
    ]
    combined = lr_scheduler.ChainedScheduler(schedulers), lr_scheduler.SequentialLR(optimizer, schedulers[:2], [2])
    for each in (*combined, lr_scheduler.ReduceLROnPlateau(optimizer)):
        assert repr(saved_and_loaded(each.state_dict())) == repr(each.state_dict())


def test_plain_values_keep_their_types():
    values = [
        None, True, 2**80, -0.0, 0.1, math.inf, math.nan, "é\ud800", b"\0", (1, [2]), {(1, None): {3: "x", "3": "y"}},
        {1}, frozenset(), aotgrad.Size([2]), aotgrad.half, aotgrad.device("cuda:1"), collections.OrderedDict(b=1, a=2),
        np.float32(0.1), np.bool_(True), np.arange(6).reshape(2, 3).T[::-1], {"tensor": "x"},
        random.getstate(), np.random.RandomState(0).get_state(),
    ]  # fmt: skip
    assert repr(saved_and_loaded(values)) == repr(values)
    swapped = np.arange(3, dtype=">i4")
    assert saved_and_loaded(swapped).tolist() == swapped.tolist() == [0, 1, 2]


def test_tensors_whose_names_collide_stay_apart():
    numbers = list(aotgrad.arange(5))
    value = {"a.b": numbers[0], "a": {"b": numbers[1]}, 1: numbers[2], "1": numbers[3], "__metadata__": numbers[4]}
    assert saved_and_loaded(value) == value


def test_tied_weights_stay_tied():
    loaded = saved_and_loaded(tied().state_dict())
    loaded["0.weight"].fill_(7)
    assert loaded["2.weight"].unique().tolist() == [7]


def test_a_lone_view_brings_only_its_own_elements():
    rows = aotgrad.zeros(1000, 1000)
    assert len(content_of([rows[0, :2], rows[:2, 5:7].T])) < 1000
    assert saved_and_loaded(rows[:2, 5:8].T).stride() == (1, 3)


def test_map_location():
    assert saved_and_loaded(aotgrad.ones(2), map_location="meta").is_meta
    assert saved_and_loaded(aotgrad.ones(2), map_location={"cpu": "meta"}).is_meta
    assert saved_and_loaded(aotgrad.ones(2), map_location={"cuda:0": "meta"}).is_cpu
    for name, value in {"map_location": print, "mmap": True}.items():
        with pytest.raises(NotImplementedError, match=name):
            saved_and_loaded(1, **{name: value})


def test_state_dicts_travel_to_pytorch_and_back(tmp_path):
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    ours, theirs, path = tied(), tied(torch), tmp_path / "model.safetensors"
    aotgrad.save(ours.state_dict(), path)
    theirs.load_state_dict(files.load_file(path))
    assert theirs[2].weight.tolist() == ours[2].weight.tolist()
    files.save_model(theirs := tied(torch), path)  # which keeps one of the tied weights
    ours.load_state_dict(aotgrad.load(path))
    assert theirs[2].weight.tolist() == ours[2].weight.tolist()

    every = {each._name: aotgrad.arange(6).view(2, 3).to(each).T for each in dtypes.ALL}
    aotgrad.save(every, path)
    files.save_file(files.load_file(path), tmp_path / "again")
    aotgrad.testing.assert_close(aotgrad.load(tmp_path / "again"), every, rtol=0, atol=0)
    torch.save(theirs.state_dict(), path)
    with pytest.raises(RuntimeError, match=r"torch\.save"):
        aotgrad.load(path)


def test_a_mismatch_lists_keys_and_shapes():
    small, large = nn.Linear(3, 2), nn.Linear(4, 2, bias=False)
    with pytest.raises(RuntimeError, match=r"unexpected keys \['bias'\]; weight is f32\[2, 4\] here, but f32\[2, 3\]"):
        large.load_state_dict(saved_and_loaded(small.state_dict()))
    small.weight.grad = aotgrad.ones(2, 3)
    (trained := optim.Adam([small.weight])).step()
    with pytest.raises(ValueError, match=r"exp_avg of parameter 0 is \[2, 4\] here, but \[2, 3\].*exp_avg_sq"):
        optim.Adam([large.weight]).load_state_dict(saved_and_loaded(trained.state_dict()))


def test_a_failed_save_keeps_the_old_file(tmp_path):
    aotgrad.save([1], path := tmp_path / "file")
    (cycle := []).append(cycle)
    for value, error, message in [
        ({"model": tied()}, TypeError, r"obj\['model'\] is a Sequential.*state_dict"),
        ([argparse.Namespace()], TypeError, r"obj\[0\] is a Namespace"),
        (np.array([None]), TypeError, "object array"),
        (cycle, ValueError, "contains itself"),
    ]:
        with pytest.raises(error, match=message):
            aotgrad.save(value, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):  # as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            aotgrad.save(aotgrad.ones(1000), path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (aotgrad.load(path), os.listdir(tmp_path)) == ([1], ["file"])
    with pytest.raises(FileNotFoundError, match="missing/file'"):
        aotgrad.save(1, tmp_path / "missing/file")


def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "plain").touch()
    aotgrad.save(1, path := tmp_path / "file")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    aotgrad.save(2, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, aotgrad.load(path)) == (True, 0o640, 2)


def test_a_file_that_is_cut_anywhere_is_refused_as_truncated():
    content = content_of({"x": aotgrad.ones(3)})
    for length in range(len(content)):
        with pytest.raises(RuntimeError, match="truncated"):
            aotgrad.load(io.BytesIO(content[:length]))


def with_structure(version="1", **changes):
    structure = {"value": {"tensor": "x"}, "tensors": {"x": {}}, "blocks": [], **changes}
    return safetensors.numpy.save({"x": np.ones(3)}, {"aotgrad": version, "aotgrad.structure": json.dumps(structure)})


FLOAT8 = json.dumps({"x": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}).encode()
REFUSED = {
    "a pickle": pickle.dumps(print),
    "load_library": Path(np._core._multiarray_umath.__file__).read_bytes()[:4096],
    "is not safetensors": b"some text, and then more",
    "is damaged": content_of(aotgrad.ones(1)) + b"more",
    "version 2": with_structure("2"),
    "x as F8_E4M3": len(FLOAT8).to_bytes(8, "little") + FLOAT8 + b"\0",
    "dtype uint32": safetensors.numpy.save({"x": np.ones(1, np.uint32)}),
    "damaged.*print": with_structure(value={"print": "x"}),
    "damaged.*Popen": with_structure(tensors={"x": {"class": "Popen"}}),
    "damaged.*strides": with_structure(tensors={"x": {"strides": [-1]}}),
    "structure is damaged": with_structure(blocks=[{"x": [-1, [1]]}]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_other_files_are_refused_with_the_reason(reason):
    with pytest.raises(RuntimeError, match=reason):
        aotgrad.load(io.BytesIO(REFUSED[reason]), weights_only=False)


def test_saving_in_a_compiled_function_happens_on_every_call(tmp_path):
    path = str(tmp_path / "file")
    step = aotgrad.compile(lambda x: aotgrad.save(x * 2, path))
    for value in (1, 2, 3):
        step(aotgrad.tensor(value))
        assert aotgrad.load(path).item() == 2 * value
