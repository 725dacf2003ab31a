"""The driver, guards, the allocator and CUDA graphs, where the stand-in can count calls and make them fail."""

import functools
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import aotgrad
from aotgrad import cuda
from aotgrad.runtime.cuda import driver, gpu as runtime
from aotgrad.runtime.cuda.driver import _attempt
from aotgrad.runtime.cuda.gpu import gpu_at, size_class


@pytest.fixture
def setting(stand_in):
    """Changes one of the stand-in's for this test."""
    originals = {}

    def change(name, value):
        originals.setdefault(name, stand_in[name])
        stand_in[name] = value

    yield change
    for name, value in originals.items():
        stand_in[name] = value


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [(None, 0, "could not be loaded"), ("version", 10020, "10.2, but 11.4 or later"), ("init_error", 100, "no GPU")],
)
def test_without_a_usable_driver(stand_in, setting, monkeypatch, name, value, complaint):
    monkeypatch.setattr(driver, "LIBRARY", str(stand_in.path) + ("" if name else ".absent"))
    monkeypatch.setattr(driver, "_attempt", functools.cache(_attempt.__wrapped__))
    setting(name or "unused", value)
    assert not cuda.is_available() and cuda.device_count() == 0
    for attempt in (aotgrad.ones(1).cuda, cuda.current_device, lambda: aotgrad.DeviceGuard("cuda:0")):
        with pytest.raises(RuntimeError, match=complaint):
            attempt()
    assert (aotgrad.ones(1) + 1).item() == 2


def test_a_library_that_is_not_a_whole_driver(stand_in, monkeypatch):
    monkeypatch.setitem(driver.SIGNATURES, "cuAbsent", ())
    for path, complaint in ((str(stand_in.path), "lacks cuAbsent"), ("libm.so.6", "is not NVIDIA's driver")):
        monkeypatch.setattr(driver, "LIBRARY", path)
        assert complaint in _attempt.__wrapped__()


def test_a_gpu_that_is_too_old(setting, monkeypatch):
    setting("major", 6)
    monkeypatch.setattr(runtime, "_found", {})
    with pytest.raises(RuntimeError, match=r"capability 6\.0, but 7\.0"):
        aotgrad.compile(lambda x: x + 1)(aotgrad.tensor([1.0], device="cuda:0"))
    assert aotgrad.compile(lambda x: x + 1)(aotgrad.tensor([1.0], device="cuda:1")).item() == 2


def test_the_oldest_gpu_gets_code_of_its_own(setting, monkeypatch):
    setting("major", 7)
    monkeypatch.setattr(runtime, "_found", {})
    x = aotgrad.tensor([[3.0, 1.0], [4.0, 2.0]])
    compiled = aotgrad.compile(lambda x: aotgrad.linalg.qr(x)[1][aotgrad.tensor([1, 0])].softmax(0))
    aotgrad.testing.assert_close(compiled(x.cuda()).cpu(), compiled.__wrapped__(x))


def test_devices_are_described_and_chosen(stand_in):
    assert (cuda.is_available(), cuda.device_count(), cuda.current_device()) == (True, 2, 0)
    assert (cuda.get_device_name(1), cuda.get_device_capability("cuda:1")) == ("Stand-in 1", (9, 0))
    cuda.set_device(1)
    assert aotgrad.ones(1).cuda().device == aotgrad.device("cuda:1")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(cuda.current_device).result() == 0
    with pytest.raises(RuntimeError, match=r"cuda:2.*only 2 GPUs"):
        cuda.set_device(2)
    assert cuda.current_device() == 1


def test_guards_give_the_device_back(stand_in):
    make = aotgrad.compile(lambda: aotgrad.ones(2, device="cuda"), fullgraph=True)
    with pytest.raises(KeyError), aotgrad.DeviceGuard("cuda:1") as guard:
        assert (guard.original_device.index, cuda.current_device(), make().device.index) == (0, 1, 1)
        with cuda.device(0):
            assert make().device.index == 0
        raise KeyError
    assert cuda.current_device() == make().device.index == 0


def test_the_callers_context_is_current_again_after_an_error(stand_in):
    x, own = aotgrad.ones(2, device="cuda:1"), gpu_at(0).allocate(8)
    with gpu_at(0):
        with pytest.raises(IndexError):
            x[aotgrad.tensor([2])]
        assert stand_in.library.stand_in_open_contexts() == 1
        gpu_at(0).driver.call("cuMemsetD8Async", own.address, 0, 8, None)  # refused in any other context


@pytest.mark.parametrize("compile", [lambda f: f, aotgrad.compile])
def test_two_gpus_exchange_tensors_but_do_not_mix_them(stand_in, compile):
    x, y = aotgrad.tensor([1.0, 2.0], device="cuda:0", requires_grad=True), aotgrad.tensor([3.0, 4.0], device="cuda:1")
    loss = compile(lambda x, y: ((x * x).to(y.device) * y).sum())(x, y)
    loss.backward()
    assert (loss.device, loss.item(), x.grad.device, x.grad.tolist()) == (y.device, 19, x.device, [6, 16])
    with pytest.raises(RuntimeError, match=r"cuda:0 and .* cuda:1"):
        compile(aotgrad.mul)(x, y[0])


def test_blocks_are_reused_until_the_cache_is_emptied(stand_in):
    x = aotgrad.ones(1000, device="cuda")
    (x + x).sum(), gc.collect(), cuda.empty_cache()
    held = cuda.memory_allocated()
    (x + x).sum()
    allocations, in_driver = stand_in["allocations"], stand_in["bytes0"]
    for _ in range(5):
        (x + x).sum()
    assert stand_in["allocations"] == allocations
    assert cuda.memory_allocated() == held <= cuda.memory_reserved() - x.nbytes
    cuda.empty_cache()
    assert cuda.memory_reserved() == held and stand_in["bytes0"] <= in_driver - x.nbytes


def test_blocks_waste_little():
    for nbytes in (1, 512, 513, 4097, 10**6, 2**30 + 1, 2**31 - 1):
        assert nbytes <= size_class(nbytes) <= max(nbytes * 1.125, nbytes + 511)


def test_out_of_memory_empties_the_cache_first_and_leaves_all_usable(stand_in, setting):
    gc.collect(), cuda.empty_cache()
    setting("capacity", stand_in["bytes0"] + 10_000)
    assert aotgrad.ones(2000, device="cuda").sum().item() == 2000
    kept = aotgrad.ones(1900, device="cuda")
    for attempt in (kept.clone, functools.partial(aotgrad.compile(aotgrad.exp), kept)):
        with pytest.raises(cuda.OutOfMemoryError, match="cuda:0 has no room for 7,600 bytes"):
            attempt()
    assert kept.sum().item() == 1900


def chain(x, index):
    for _ in range(3):
        x = x[index].cumsum(0)
    return x


def test_a_program_of_fixed_sizes_becomes_a_graph_for_each_set_of_addresses(stand_in):
    compiled, index = aotgrad.compile(chain), aotgrad.tensor([1, 0, 2], device="cuda:1")
    inputs = [aotgrad.zeros(3, device="cuda:1") for _ in range(2)]
    launches, waits = stand_in["graph_launches"], stand_in["downloads"]
    for turn in range(10):
        values = aotgrad.tensor([turn, 1.0, 2.0])
        assert compiled(inputs[turn % 2].copy_(values), index).tolist() == chain(values, index.cpu()).tolist()
    assert stand_in["graph_launches"] - launches >= 6 and stand_in["downloads"] > waits
    index[0] = 3
    with pytest.raises(IndexError, match="index 3 "):
        compiled(inputs[0], index)


@pytest.mark.parametrize(("obstacle", "value"), [("others_synchronize", 1), ("graph_bytes", 2**40)])
def test_a_graph_that_cannot_be_made_is_done_without(stand_in, setting, obstacle, value):
    compiled, x, index = aotgrad.compile(chain), aotgrad.ones(3).cuda(), aotgrad.tensor([1, 0, 2]).cuda()
    expected, launches = chain(x.cpu(), index.cpu()).tolist(), stand_in["graph_launches"]
    setting(obstacle, value)
    assert all(compiled(x, index).tolist() == expected for _ in range(3)) and stand_in["graph_launches"] == launches
    setting(obstacle, 0)
    assert compiled(x, index).tolist() == expected and stand_in["graph_launches"] > launches


def test_the_cache_makes_room_for_code(stand_in, setting):
    x = aotgrad.ones(3, device="cuda")
    aotgrad.zeros(10_000).cuda()
    setting("capacity", stand_in["bytes0"])
    setting("module_bytes", 20_000)
    assert aotgrad.compile(lambda x: x + 2)(x).tolist() == [3, 3, 3]


def test_a_number_that_changes_does_not_cost_the_graph(stand_in):
    compiled = aotgrad.compile(lambda x, index, rate: chain(x * rate, index))
    x, index, launches = aotgrad.ones(3).cuda(), aotgrad.tensor([1, 0, 2]).cuda(), stand_in["graph_launches"]
    for rate in map(float, range(2, 14)):
        assert compiled(x, index, rate).tolist() == chain(x.cpu() * rate, index.cpu()).tolist()
    assert stand_in["graph_launches"] - launches >= 6


def test_a_call_without_checks_neither_waits_nor_copies(stand_in):
    compiled, x = aotgrad.compile(lambda x: (x @ x * 0.5).softmax(0)), aotgrad.ones(9, 9, device="cuda")
    compiled(x), x * 3
    before = [stand_in[name] for name in ("waits", "uploads", "downloads", "modules")]
    compiled(x), x * 3
    assert [stand_in[name] for name in ("waits", "uploads", "downloads", "modules")] == before
    assert (x * 4).sum().item() == 324


def test_a_call_waits_for_its_checks_but_not_for_the_work_after_them(stand_in):
    compiled = aotgrad.compile(lambda x, index: x[index].cumsum(0).square().cumsum(0))
    x, index = aotgrad.ones(3).cuda(), aotgrad.tensor([1, 0, 2]).cuda()
    result = compiled(x, index)
    finished = stand_in["launches"]
    assert result.tolist() == [1, 5, 14] and stand_in["launches"] - finished >= 3


def test_a_new_number_needs_no_new_program(stand_in):
    x = aotgrad.ones(5, device="cuda")
    x * 2 + aotgrad.full_like(x, 2)
    modules = stand_in["modules"]
    assert (x * 7 + aotgrad.full_like(x, 9)).tolist() == [16] * 5 and stand_in["modules"] == modules


def test_a_dropped_program_is_unloaded(stand_in):
    x, index = aotgrad.ones(3, device="cuda"), aotgrad.tensor([1, 0, 2], device="cuda")
    gc.collect(), cuda.empty_cache()
    before, compiled = (stand_in["modules"], stand_in["graphs"]), aotgrad.compile(chain)
    for _ in range(3):
        compiled(x, index)
    assert (stand_in["modules"], stand_in["graphs"]) == (before[0] + 1, before[1] + 1)
    del compiled
    gc.collect(), cuda.empty_cache()
    assert (stand_in["modules"], stand_in["graphs"]) == before


def test_threads_share_a_program(stand_in):
    compiled = aotgrad.compile(chain, dynamic=False)

    def run(number):
        x, index = aotgrad.full((3,), float(number)), aotgrad.tensor([2, 1, 0])
        return compiled(x.cuda(number % 2), index.cuda(number % 2)).tolist() == chain(x, index).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(60)))


def test_a_forked_child_is_told_to_spawn(stand_in, monkeypatch):
    x, parent = aotgrad.ones(2, device="cuda"), os.getpid()
    cuda.Stream()
    with monkeypatch.context() as patch:
        patch.setattr(driver.driver(), "process", parent + 1)
        with pytest.raises(RuntimeError, match="spawn"):
            x.cpu()
        aotgrad.ones((), requires_grad=True).backward()


def test_programs_come_from_the_disk_cache(stand_in, monkeypatch, tmp_path):
    monkeypatch.setenv("AOTGRAD_CACHE_DIR", str(tmp_path))

    def run():
        compiled = aotgrad.compile(
            lambda x, index: (x * aotgrad.tensor([1.0, 2.0], device="cuda"))[index], dynamic=True
        )
        return compiled(aotgrad.tensor([[3.0, 4.0]] * 3).cuda(), aotgrad.tensor([2, 0]).cuda()).tolist()

    first = run()
    monkeypatch.delattr("aotgrad.codegen.cuda.image.plan_grids")
    assert run() == first == [[3, 8]] * 2
