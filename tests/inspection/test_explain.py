"""`explain`."""

import copy
import inspect
import re

import pytest

import aotgrad
import aotgrad.nn.functional as F


def at(code):
    """The place of the line that starts with `code`, in the test that is running."""
    lines, first = inspect.getsourcelines(inspect.currentframe().f_back)
    return f"test_explain.py:{first + next(n for n, line in enumerate(lines) if line.strip().startswith(code))}"


def section(report, heading):
    (found,) = (each for each in report.split("\n\n") if each.startswith(heading))
    return found


def test_kernels_list_what_was_fused_and_its_lines():
    @aotgrad.compile
    def function(x, w):
        hidden = (x @ w).tanh()
        return (hidden.exp() * hidden).sum(1)

    kernels = section(function.explain(aotgrad.ones(64, 96), aotgrad.ones(96, 128)), "Program").splitlines()
    assert kernels[:4] == [
        "Program function: 2 kernels, workspace 32768 bytes (32.0 KiB)",
        "  kernel 0, matmul 64 x 96 x 128: matmul",
        f"      {at('hidden =')}: hidden = (x @ w).tanh()",
        "  kernel 1, fused [64, 128]: tanh, exp, mul, sum",
    ]
    assert kernels[4] == f"      {at('return')}: return (hidden.exp() * hidden).sum(1)"


def test_the_saved_bytes_are_those_that_a_call_keeps():
    @aotgrad.compile
    def function(x, w):
        product = x @ w
        return product.sin().cos().sum()

    x, w = aotgrad.ones(64, 96), aotgrad.ones(96, 128, requires_grad=True)
    kept = [each for each in function(x, w).grad_fn._values if each is not x._data]
    saved = section(function.explain(x, w), "Saved")
    assert saved.startswith(f"Saved for backward: {sum(each.nbytes for each in kept)} bytes")
    assert f"32768 bytes (32.0 KiB): product f32[64, 128], {at('product =')}" in saved
    assert "which the caller holds anyway: x f32[64, 96]" in saved
    assert f"sin: recomputed from {at('return')}" in saved


def test_it_changes_nothing_and_makes_no_variant():
    model = aotgrad.nn.Sequential(aotgrad.nn.Linear(3, 2), aotgrad.nn.Dropout())
    optimizer = aotgrad.optim.Adam(model.parameters())

    @aotgrad.compile
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    before, random_state = copy.deepcopy(model.state_dict()), aotgrad.get_rng_state()
    for _ in range(2):
        report = step.explain(aotgrad.ones(4, 3))
        assert "No variant serves these arguments yet" in report
    aotgrad.testing.assert_close((model.state_dict(), aotgrad.get_rng_state()), (before, random_state), rtol=0, atol=0)
    assert not optimizer.state
    assert "model.0.weight is f32[2, 3]" in section(report, "Guards")
    assert "optimizer.state[model.0.bias].exp_avg._version += " in section(report, "Effects")


def test_a_recompile_has_its_guard_its_line_and_its_caller():
    settings = {"scale": 2}

    @aotgrad.compile
    def function(x):
        x = x + 1
        return x * settings["scale"]

    function(x := aotgrad.ones(3))
    settings["scale"] = 5
    function(x)
    function(x.double())
    report = function.explain(x)
    assert "Variant 2 serves" in report
    _, _, second, third = section(report, "Compilations: 3").split("variant ")
    assert re.search(rf"call at .*{at('function(x)')}: function\(x\)", second)
    assert re.search(
        rf"failed: settings\['scale'\] == 2\n.*{at('return')}: return .*\n.*now settings\['scale'\] == 5", second
    )
    assert re.search(r"failed: x is f32\[3\].*\n.*now x is f64\[3\]", third)
    assert f"{at('return')}: return x * settings" in section(report, "Guards")


def test_a_recompile_for_an_attribute_that_is_gone_names_it():
    class Holder:
        pass

    holder = Holder()
    holder.bias = 1
    function = aotgrad.compile(lambda x: x + (holder.bias if hasattr(holder, "bias") else 0))
    function(x := aotgrad.ones(3))
    del holder.bias
    function(x)
    assert "failed: holder.bias == 1" in function.explain(x)


def test_it_describes_the_variant_that_serves_the_call():
    function = aotgrad.compile(lambda x, rate: x * rate)
    for rows, rate in ((4, 0.5), (5, 0.25)):
        function(aotgrad.ones(rows), rate)
    assert "fused [4]" in function.explain(aotgrad.ones(4), 0.5)
    general = function.explain(aotgrad.ones(9), 0.125)
    assert all(text in general for text in ("Variant 2 serves", "x_0 may vary, and is 9 here", "fused [x_0]"))
    assert "0.125" not in function.dump(aotgrad.ones(9), 0.125)


def test_a_backward_that_is_compiled_again_or_calls_python_says_why():
    limit, seen = [1], []

    @aotgrad.compile
    def function(x, logs):
        hidden = x.sin()
        hidden.register_hook(lambda g: seen.append(g.sum().item()) if logs else g.clamp(max=limit[0]))
        return hidden.sum()

    x = aotgrad.ones(3, requires_grad=True)
    for limit[0], logs in ((1, False), (2, False), (2, True)):
        function(x, logs).backward()
    report, calls = function.explain(x, True), len(seen)
    assert re.search(r"function_backward: .*\n.*\n.*failed: .*limit\[0\] == 1", report)
    assert re.search(
        rf"Python runs within its backward: .*\n.*{at('hidden.register')}", section(report, "Compilations")
    )
    assert calls == 1


def test_each_rerun_has_its_reason_and_line():
    @aotgrad.compile
    def function(x, index, mode):
        if mode == "read" and x.sum() > 0:
            return x
        if mode == "raise":
            raise KeyError("nothing")
        return x[index]

    x, index = aotgrad.ones(3), aotgrad.tensor([1])
    for _ in range(40):
        function(x, index, "read")
    with pytest.raises(KeyError):
        function(x, index, "raise")
    with pytest.raises(IndexError):
        function(x, index + 5, "index")
    report = function.explain(x, index, "read")
    assert report.startswith("function() cannot be replayed")
    reruns = section(report, "Re-runs: 42")
    assert re.search(rf"40 calls: function\(\) branches on a tensor's value.*\n.*{at('if mode')}", reruns)
    assert re.search(rf"1 call: function\(\) raises KeyError.*\n.*{at('raise')}", reruns)
    assert re.search(rf"1 call: function\(\) raises IndexError: .*index 6 .*\n.*{at('function(x, index + 5')}", reruns)


def test_running_out_of_variants_is_a_reason(monkeypatch):
    monkeypatch.setattr("aotgrad.frontend.compile.MAX_VARIANTS", 2)
    function, x = aotgrad.compile(lambda x, name: x + len(name)), aotgrad.ones(1)
    with pytest.warns(UserWarning, match="changes in name") as caught:
        for name in "abcd":
            function(x, name)
    assert caught[0].filename == __file__
    assert "2 calls: <lambda>() has been compiled 2 times" in function.explain(x, "a")


def test_phases_and_cache_hits(monkeypatch, tmp_path):
    monkeypatch.setenv("AOTGRAD_CACHE_DIR", str(tmp_path))
    x, reports = aotgrad.ones(7), []
    for _ in range(2):
        (function := aotgrad.compile(F.softplus))(x)
        reports.append(section(function.explain(x), "Compile time"))
    cold, warm = (re.findall(r"ms  (.*)", each) for each in reports)
    assert cold == ["capture", "disk cache", "optimize", "plan kernels", "write LLVM IR", "LLVM", "load"]
    assert warm == ["capture", "disk cache", "load"]
    assert ("cache miss" in reports[0], "cache hit" in reports[1]) == (True, True)


def test_modules_and_entries_are_explained_too():
    assert "weight is f32[2, 3]" in aotgrad.compile(aotgrad.nn.Linear(3, 2)).explain(aotgrad.ones(3))
    energy = aotgrad.entry(x=aotgrad.Spec(["n"]), grad=["x"])(lambda x: x.sin().sum())
    assert re.search(r"Program \S+_backward: .*\n  kernel 0, fused \[n\]: .*cos", energy.explain())


def test_a_result_whose_backward_would_raise_is_explained_and_dumped():
    @aotgrad.compile
    def step(x):
        (loss := (x * x).sum()).backward()
        return loss

    x = aotgrad.ones(3, requires_grad=True)
    for text in (step.explain(x), step.dump(x, stage="backward")):
        assert "step_backward raises: Trying to backward through the graph a second time" in text
    assert "left out, since it raises" in str(step.profile(x))
