"""The five flags, the default device, device guards and meta tensors."""

import threading

import pytest

import aotgrad
from aotgrad import autograd
from aotgrad.autograd import AutogradState
from aotgrad.runtime.devices import selection

GETTERS = "grad_mode inference_mode fw_grad_mode multithreading_enabled view_replay_enabled".split()
DEFAULTS = [True, False, True, True, False]


def flags(state=None):
    return [getattr(state or AutogradState.get_tls_state(), f"get_{name}")() for name in GETTERS]


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("position", range(5))
def test_each_live_setter_changes_one_flag_at_once_on_one_thread(position):
    live = AutogradState.get_tls_state()
    snapshot = live.copy()
    getattr(live, f"set_{GETTERS[position]}")(not DEFAULTS[position])
    public = [
        aotgrad.is_grad_enabled(),
        aotgrad.is_inference_mode_enabled(),
        autograd.is_forward_grad_enabled(),
        autograd.is_multithreading_enabled(),
        autograd.is_view_replay_enabled(),
    ]
    assert public == flags() == [flag != (each == position) for each, flag in enumerate(DEFAULTS)]
    assert flags(snapshot) == in_thread(flags) == DEFAULTS


def test_a_state_acts_only_when_installed_and_is_copied_in():
    state = AutogradState(False, True, False, False)
    assert flags() == DEFAULTS
    AutogradState.set_tls_state(state)
    state.set_grad_mode(True)
    live = AutogradState.get_tls_state()
    assert in_thread(lambda: AutogradState.set_tls_state(live) or flags()) == flags()
    assert flags() == [False, True, False, False, False]


def test_inference_blocks_install_a_whole_state():
    with autograd.set_view_replay_enabled(True), aotgrad.inference_mode():
        assert flags() == [False, True, False, False, False]
        with aotgrad.enable_grad():
            assert not (aotgrad.ones(1, requires_grad=True) * 2).requires_grad
        with aotgrad.inference_mode(False):
            assert flags() == DEFAULTS
    assert flags() == DEFAULTS


def test_a_block_restores_only_its_own_flag_even_on_errors():
    with pytest.raises(KeyError), aotgrad.no_grad():
        autograd.set_multithreading_enabled(False)
        raise KeyError
    assert flags() == [True, False, True, False, False]


def test_a_decorated_generator_has_the_mode_only_while_it_runs():
    @aotgrad.no_grad()
    def steps():
        yield aotgrad.is_grad_enabled()

    assert [(inside, aotgrad.is_grad_enabled()) for inside in steps()] == [(False, True)]


def test_backward_undoes_mode_changes_by_hooks():
    x = aotgrad.ones(1, requires_grad=True)
    y = x * x
    y.register_hook(lambda g: aotgrad.set_grad_enabled(True) and None)
    y.backward()
    assert flags() == DEFAULTS
    assert not x.grad.requires_grad


@pytest.mark.parametrize("replays", [False, True])
def test_view_replay_does_not_change_gradients(replays):
    x = aotgrad.ones(3, requires_grad=True)
    with autograd._force_original_view_tracking(replays):
        base = x * 1
        base[1:].mul_(3)
        view = base[1:]
        view.mul_(1)
    assert view.grad_fn.name() == ("SliceBackward0" if replays else "AsStridedBackward0")
    assert autograd.grad(base.sum() + view[0], x)[0].tolist() == [1, 6, 3]


def test_the_default_device_nests_and_affects_only_factories():
    x = aotgrad.ones(2)
    aotgrad.set_default_device("meta")
    assert aotgrad.randn(2).is_meta
    assert not in_thread(lambda: aotgrad.ones(1)).is_meta
    with aotgrad.device("cpu"):
        assert aotgrad.get_default_device() == aotgrad.device("cpu")
    followers = (
        x + 1,
        aotgrad.zeros_like(x),
        x.new_ones(1),
        x[[0]],
        x.argmax(),
        aotgrad.cat([x, x]),
        aotgrad.rand_like(x),
    )
    assert not any(each.is_meta for each in followers)


def test_device_guards_nest_restore_and_leave_the_default_alone():
    cpu, first, meta = aotgrad.device("cpu"), aotgrad.device("cpu:0"), aotgrad.device("meta")
    with pytest.raises(KeyError), aotgrad.DeviceGuard("cpu:0") as outer:
        assert (outer.original_device, outer.current_device) == (cpu, first)
        with aotgrad.DeviceGuard("cpu") as inner:
            assert (inner.original_device, inner.current_device) == (first, first)
        outer.reset_device("meta")
        assert (outer.original_device, outer.current_device, selection.current["cpu"]) == (meta, meta, cpu)
        assert not aotgrad.ones(1).is_meta
        outer.reset_device("cpu:0")
        raise KeyError
    assert selection.current["cpu"] == cpu


def test_an_optional_guard_is_inert_until_it_gets_a_device():
    with aotgrad.OptionalDeviceGuard() as guard:
        assert guard.original_device is guard.current_device is None
        guard.reset_device("cpu:0")
        assert selection.current["cpu"] == guard.current_device == aotgrad.device("cpu", 0)
    assert selection.current["cpu"] == guard.original_device == aotgrad.device("cpu")


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: aotgrad.device("tpu"),
        lambda: aotgrad.ones(1, device=f"cuda:{aotgrad.cuda.device_count()}"),
        lambda: aotgrad.DeviceGuard(f"cuda:{aotgrad.cuda.device_count() + 1}"),
        lambda: aotgrad.ones(2) + aotgrad.ones(2, device="meta"),
        lambda: aotgrad.ones(2, 2) @ aotgrad.ones(2, 2, device="meta"),
        lambda: aotgrad.ones(2).add_(aotgrad.ones((), device="meta")),
        lambda: aotgrad.ones(2).copy_(aotgrad.ones(2, device="meta")),
        lambda: setattr(aotgrad.ones(2), "data", aotgrad.ones(2, device="meta")),
    ],
)
def test_missing_and_mixed_devices_raise(attempt):
    with pytest.raises(RuntimeError, match=r"meta|cuda"):
        attempt()


def test_meta_tensors_have_everything_but_data():
    with aotgrad.device("meta"):
        model = aotgrad.nn.Sequential(aotgrad.nn.Linear(10**6, 10**6), aotgrad.nn.Dropout())
        x, labels = aotgrad.empty(5, 10**6), aotgrad.zeros(5, dtype=aotgrad.int64)
    loss = aotgrad.nn.functional.cross_entropy(model(x) * aotgrad.tensor(2.0), labels)
    loss.backward()
    aotgrad.optim.Adam(model.parameters()).step()
    assert (model[0].weight.grad.shape, model[0].weight.grad.device.type) == ((10**6, 10**6), "meta")
    assert (x.t() * 2).stride() == (1, 10**6)
    assert x[0, :2].copy_(aotgrad.ones(2))._version == 1
    assert aotgrad.nn.Linear(2, 2).to("meta").weight.is_meta
    assert "device='meta'" in repr(loss)
    for read, error in [(float, RuntimeError), (bool, RuntimeError), (aotgrad.Tensor.numpy, TypeError)]:
        with pytest.raises(error):
            read(loss.detach())
    for read in (loss.tolist, loss.cpu):
        with pytest.raises(NotImplementedError):
            read()


def test_a_block_that_is_entered_within_itself_is_left_as_it_was_found():
    @aotgrad.autograd.graph.disable_saved_tensors_hooks("no hooks")
    def recurse(depth):
        return depth and recurse(depth - 1)

    recurse(1)
    detecting = aotgrad.autograd.detect_anomaly()
    with aotgrad.autograd.graph.save_on_cpu(), detecting, detecting:
        assert aotgrad.is_anomaly_enabled()
    assert not aotgrad.is_anomaly_enabled()
