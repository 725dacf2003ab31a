"""NVIDIA's assembler accepts our PTX, and NVIDIA's header agrees with our use of the driver. No GPU is needed."""

import ctypes
import re
import subprocess
import sys

import compare_gpu
import numpy as np
import pytest
from gpu_training import TRAININGS, step_of
from gpus import compile_stand_in, required
from operator_cases import arguments, differentiable, gradients, mapped, run
from operator_table import CASES, has_variables
from runners import AotgradRunner
from sweeps import ALL_ROWS, is_in_slice
from workloads import WORKLOADS

import aotgrad
from aotgrad.codegen.library import native
from aotgrad.runtime.cuda import driver

ARCHITECTURES = "sm_80", "sm_90"


def assembled(ptx, folder, architectures=ARCHITECTURES):
    """What `ptxas` says of each kernel."""
    (source := folder / "kernels.ptx").write_text(ptx)
    commands = ([required("bin/ptxas"), "-v", f"-arch={x}", source, "-o", folder / x] for x in architectures)
    results = [subprocess.run(command, capture_output=True, text=True, check=False) for command in commands]
    for each in results:
        assert each.returncode == 0 and "warning" not in each.stderr, each.stderr
    assert ".extern" not in ptx
    return "".join(each.stderr for each in results)


def ptx_of(function, *args):
    return aotgrad.compile(function).dump(*args, stage="ptx")


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("case", [case for case in CASES if not case.reads_values], ids=str)
def test_operator_assembles(case, tmp_path):
    function, dtypes = case.function(aotgrad), case.dtypes if is_in_slice(case, 30, "ptxas") else case.dtypes[:1]

    def program(batch):
        outputs = [run(function, given) for given in batch]
        pairs = ((found, differentiable(given)) for found, given in zip(outputs, batch, strict=True))
        grads = [gradients(aotgrad, found, variables) for found, variables in pairs if variables]
        return mapped(lambda each: each.detach() if isinstance(each, aotgrad.Tensor) else each, outputs), grads

    sample = case.inputs[0]
    batch = [arguments(aotgrad, sample, x, x.startswith("float") and has_variables(sample)) for x in dtypes]
    ptx = ptx_of(program, batch)
    architectures = ARCHITECTURES if is_in_slice(case, 8, "sm_90") else ARCHITECTURES[:1]
    assert assembled(ptx, tmp_path, architectures).count("Compiling entry") == len(architectures) * ptx.count(".entry")


@pytest.mark.parametrize("name", WORKLOADS)
def test_benchmark_assembles_without_spills(name, tmp_path):
    runner = AotgradRunner(WORKLOADS[name], "step")
    report = assembled(runner.step.dump(*runner.arguments(runner.problem), stage="ptx"), tmp_path)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


def test_a_dump_is_one_module_with_the_backward_kernels(tmp_path):
    x = aotgrad.randn(64, requires_grad=True)
    ptx = ptx_of(lambda x: x.exp().sum(), x)
    forward = ptx_of(lambda x: x.exp().sum(), x.detach())
    assert ptx.count(".version") == 1 and ptx.count(".entry") > forward.count(".entry")
    assembled(ptx, tmp_path)


@pytest.mark.parametrize(("dtype", "access"), [("float32", "v4.b32"), ("float64", "v2.b64"), ("float16", "v4.b32")])
def test_pointwise_kernels_move_16_bytes_at_a_time(dtype, access):
    x = aotgrad.ones(64, 64, dtype=getattr(aotgrad, dtype))
    ptx = ptx_of(lambda x, y: x * y + x, x, x[0].clone())
    assert set(re.findall(r"(?:ld|st)\.global\.(\S+)", ptx)) == {access}


def test_a_softmax_is_one_kernel_that_stores_only_its_result():
    ptx = ptx_of(lambda x: x.softmax(1), aotgrad.ones(512, 1024))
    assert ptx.count(".entry") == 1 and ptx.count(".param .u64") == 2
    assert "shfl.sync.bfly" in ptx and "st.shared" in ptx


def test_indices_have_64_bits_only_where_needed(tmp_path):
    def positions(count):
        return ptx_of(lambda x: x.expand(count, 3).amax(), aotgrad.ones(3))

    assert not re.search(r"(mul\.hi|div)\.[su]64", positions(1000))
    assert re.search(r"(mul\.hi|div)\.[su]64", positions(2**31))
    assembled(positions(2**31), tmp_path)


def test_the_stand_in_has_the_signatures_in_the_header():
    compile_stand_in("-fsyntax-only", "-DWITH_CUDA_H", "-I", required("include/cuda.h").parent)


def test_our_declarations_match_the_header(tmp_path):
    """A name is the one that a C program would link to, and each parameter has the right size."""
    lines = [
        "#include <cuda.h>",
        "#include <string_view>",
        "#include <utility>",
        "#define TEXT(x) #x",
        "#define LINKED(x) std::string_view(TEXT(x))",
        "template <class... T> std::index_sequence<sizeof(T)...> sizes(CUresult (*)(T...));",
    ]
    for name, parameters in driver.SIGNATURES.items():
        sizes = ", ".join(str(ctypes.sizeof(each)) for each in parameters)
        linked = f"{name}_v2" if name == "cuEventElapsedTime" else name  # older drivers have only the first version
        lines.append(f'static_assert(LINKED({name.removesuffix("_v2")}) == "{linked}");')
        lines.append(f"static_assert(std::is_same_v<decltype(sizes({name})), std::index_sequence<{sizes}>>);")
    (source := tmp_path / "check.cpp").write_text("\n".join(lines))
    command = ["c++", "-std=c++17", "-fsyntax-only", "-I", required("include/cuda.h").parent, source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_the_declarations_of_built_libraries_match_the_header(tmp_path):
    table = re.search(r"(?s)typedef unsigned long long.*?(?=#define DECLARE)", native.source_of("driver.c"))[0]
    (source := tmp_path / "check.cpp").write_text(f"""
        #include <cuda.h>
        #include <utility>
        {table}
        template <class R, class... T> std::index_sequence<sizeof(R), sizeof(T)...> sizes(R (*)(T...));
        #define CHECK(name, ...) \\
            static_assert(std::is_same_v<decltype(sizes(name)), decltype(sizes((int (*)(__VA_ARGS__))0))>);
        DRIVER_FUNCTIONS(CHECK)""")
    subprocess.run(["c++", "-std=c++17", "-fsyntax-only", "-I", required("include/cuda.h").parent, source], check=True)
    assert set(re.findall(r"X\((cu\w+)", table)) <= set(driver.SIGNATURES)


def test_work_on_the_cpu_loads_neither_the_driver_nor_the_back_end():
    program = """if True:
        import sys, aotgrad
        from aotgrad.runtime.cuda import driver
        aotgrad.compile(lambda x: x + 1)(aotgrad.ones(2))
        aotgrad.cuda.empty_cache()
        print("aotgrad.codegen.cuda" in sys.modules, driver._attempt.cache_info().currsize)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 0\n"


@pytest.mark.parametrize("name", compare_gpu.ENLARGED)
def test_gpu_benchmark_assembles_without_spills(name, tmp_path):
    """The memory is never touched, so it costs nothing."""
    enlarged, loss = compare_gpu.ENLARGED[name], WORKLOADS[name].build(aotgrad).loss
    parameters = [aotgrad.from_numpy(np.empty(x, "float32")).requires_grad_() for x in enlarged.parameters(1)]
    data = [aotgrad.from_numpy(np.empty(shape, "float32")) for shape in enlarged.data(1)]
    data[-1] = data[-1].long() if enlarged.classes else data[-1]
    ptx = ptx_of(lambda *given: aotgrad.autograd.grad(loss(*given), given[: len(parameters)]), *parameters, *data)
    assert set(re.findall(r"(\d+) bytes spill", assembled(ptx, tmp_path))) == {"0"}


@pytest.mark.parametrize("name", TRAININGS if ALL_ROWS else ["adamw"])
def test_gpu_training_step_assembles_without_spills(name, tmp_path):
    training = TRAININGS[name](aotgrad, 1, "cpu", **{} if ALL_ROWS else {"depth": 1})
    ptx = step_of(aotgrad, training, "step").dump(stage="ptx")
    assert set(re.findall(r"(\d+) bytes spill", assembled(ptx, tmp_path))) == {"0"}
