"""Eight Python threads call and compile the same functions, and get what one thread would."""

import collections
import gc
import heapq
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import alone
from sweeps import ALL_ROWS

import aotgrad
import aotgrad.nn.functional as F

THREADS = 8
ROUNDS = 50 if ALL_ROWS else 6
LARGE = 100_000  # enough for a program to release the GIL


def together(work):
    """The results of `work(number)` on each thread. They start at once, and take turns as often as they can."""
    barrier, usual = threading.Barrier(THREADS), sys.getswitchinterval()

    def started(number):
        barrier.wait()
        return work(number)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(started, range(THREADS)))
    finally:
        sys.setswitchinterval(usual)


def maybe_rerun(function, way):
    def reading(*args):
        args[0].sum().item()
        return function(*args)

    return {"eager": function, "replay": aotgrad.compile(function, fullgraph=True), "re-run": aotgrad.compile(reading)}[
        way
    ]


@alone
def test_a_new_process_whose_threads_all_compile_one_function_for_many_sizes():
    weight = aotgrad.full((3,), 2.0, requires_grad=True)
    ways = [maybe_rerun(lambda x: (x * weight).square().sum() / len(x), way) for way in ("replay", "re-run", "eager")]

    def work(number):
        for turn in range(ROUNDS):
            rows = [2, 5, LARGE, 1][(number + turn) % 4]
            x = aotgrad.full((rows, 3), float(number))
            loss = ways[number % 3](x)
            (grad,) = aotgrad.autograd.grad(loss, weight)
            np.testing.assert_allclose([loss.item(), *grad.tolist()], np.array([12, 4, 4, 4]) * number**2, rtol=1e-3)
            assert type(len(x)) is int and x.shape == (rows, 3)  # while others capture with symbols

    together(work)
    assert gc.isenabled()


@pytest.mark.parametrize("ways", [["replay"], ["re-run"], ["replay", "re-run", "eager"]], ids="+".join)
def test_no_gradient_is_lost(ways):
    weight = aotgrad.zeros(LARGE, requires_grad=True)
    steps = [maybe_rerun(lambda x: (x * weight).sum().backward(), way) for way in ways]
    together(lambda number: [steps[number % len(ways)](aotgrad.ones(LARGE)) for _ in range(ROUNDS)])
    assert weight.grad.unique().tolist() == [THREADS * ROUNDS]


@pytest.mark.parametrize("ways", [["replay"], ["re-run"], ["replay", "re-run", "eager"]], ids="+".join)
def test_no_random_number_is_drawn_twice_and_backward_has_the_mask_of_forward(ways):
    def dropped(x):
        y = F.dropout(x)
        return y.detach(), *aotgrad.autograd.grad(y.sum(), x)

    draws, x = [maybe_rerun(dropped, way) for way in ways], aotgrad.ones(LARGE // 4, requires_grad=True)
    results = together(lambda number: [draws[number % len(ways)](x) for _ in range(ROUNDS)])
    pairs = [pair for each in results for pair in each]
    assert all(y.equal(grad) for y, grad in pairs)
    assert len({y.numpy().tobytes() for y, _ in pairs}) == THREADS * ROUNDS


def test_threads_agree_on_the_node_of_a_leaf():
    leaves = [aotgrad.ones((), requires_grad=True) for _ in range(50 * ROUNDS)]
    found = together(lambda _: [x.clone().grad_fn.next_functions[0][0] for x in leaves])
    assert all(len(set(nodes)) == 1 for nodes in zip(*found, strict=True))


def test_reruns_that_read_each_others_waiting_results_do_not_deadlock():
    latest = [aotgrad.zeros(2) for _ in range(THREADS)]

    @aotgrad.compile
    def pass_on(number):
        for _ in range(5 * ROUNDS):
            latest[number] = latest[number - 1] * 0 + 1

    together(pass_on)
    assert all(each.tolist() == [1, 1] for each in latest)


def test_a_capture_takes_back_nothing_that_another_threads_call_did():
    log = []

    @aotgrad.compile
    def logged(x):
        log.append(x + 1)

    together(lambda number: [logged(aotgrad.tensor(number)) for _ in range(10 * ROUNDS)])
    assert sorted(each.item() for each in log) == sorted([*range(1, THREADS + 1)] * 10 * ROUNDS)


def stepping_a_scheduler():
    optimizer = aotgrad.optim.SGD([aotgrad.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = aotgrad.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)

    def function(x):
        scheduler.step()
        return x * optimizer.param_groups[0]["lr"]

    return function


def storing_what_a_module_returns():
    class Doubler(aotgrad.nn.Module):
        def forward(self, x):
            return x * 2

    double, state = Doubler(), {"calls": 0}

    def function(x):
        state["calls"] += len(double(x))
        return x * state["calls"]

    return function


def changing_state_in_pythons_library():
    counts, heap = collections.Counter(a=9), [1, 2]

    def function(x):
        counts.subtract("a")
        heapq.heapreplace(heap, heap[0] + 3)
        return x * counts["a"] + heap[0]

    return function


@pytest.mark.parametrize(
    "make", [stepping_a_scheduler, storing_what_a_module_returns, changing_state_in_pythons_library]
)
def test_an_idle_thread_is_not_taken_for_the_author_of_a_functions_own_changes(make):
    compiled, eager, x, done = aotgrad.compile(make()), make(), aotgrad.ones(1), threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        assert [compiled(x).item() for _ in range(3)] == [eager(x).item() for _ in range(3)]
    finally:
        done.set()
