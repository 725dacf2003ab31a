"""What a control loop and a build system need: no allocation, no system call, static linking, CMake and pkg-config."""

import os
import random
import shlex
import subprocess

import libraries
import pytest

import aotgrad
import aotgrad.nn.functional as F
from aotgrad import Dim, Spec, entry, nn
from aotgrad.codegen.library.bounds import rising_bound
from aotgrad.ir import sizes

STRICT = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
# The linker sends the library's allocations here, to be counted or refused.
PRELUDE = """
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include "model.h"
static size_t allocated;
static int allowed = -1;
#define WRAP(name, parameters, arguments, bytes) void *__real_##name parameters; void *__wrap_##name parameters { \\
    if (!allowed) return NULL; \\
    allowed--; allocated += bytes; return __real_##name arguments; }
WRAP(malloc, (size_t n), (n), n)
WRAP(calloc, (size_t n, size_t size), (n, size), n * size)
WRAP(aligned_alloc, (size_t alignment, size_t n), (alignment, n), n)
#define SHOW(call) do { int status = (call); printf("%d %s\\n", status, model_error(m)); } while (0)
float x[64 * 300], out[64 * 5], gradient[64 * 300], loss;
int64_t y[64];
int run_all(model_t *m, model_saved_t *saved) {
    int status = 0;
    for (int n = 1; n <= 64; n++) {
        status |= model_step(m, n, x, y, 0.1, &loss) | model_score_forward(m, n, x, out, saved);
        status |= model_score_backward(m, saved, out, gradient);
        status |= model_state_read(m, "model.2.bias", out, 20) | model_state_write(m, "model.2.bias", out, 20);
    }
    return status | model_state_seed(m, 1) | model_state_reset(m);
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model, n = (
        nn.Sequential(nn.Linear(300, 400).requires_grad_(False), nn.Dropout(), nn.Linear(400, 5)),
        Dim("n", max=64),
    )

    @entry(x=Spec([n, 300]), y=Spec([n], aotgrad.int64), lr=float)
    def step(x, y, lr):
        model.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        for each in model[2].parameters():
            each.data -= lr * each.grad
        return loss

    # Its workspace is largest for half a batch.
    score = entry(x=Spec([n, 300]), grad=["x"])(
        lambda x: model(x).tanh() * (aotgrad.rand(len(x), 64 - len(x), 333, 3).sort()[0].sum() + 1)
    )
    path = tmp_path_factory.mktemp("with space")
    libraries.build({"step": step, "score": score}, path, static=True)
    libraries.build({"score": entry(x=Spec([2, 2]))(lambda x: x @ x)}, path, static=True, name="other")
    return path


def run(folder, body, before=""):
    (folder / "main.c").write_text(f"{before}{PRELUDE}int main(void) {{\n{body}\nreturn 0; }}\n")
    wraps = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc"
    subprocess.run(["cc", *STRICT, "main.c", "libmodel.a", wraps, "-lm", "-pthread"], cwd=folder, check=True)
    return subprocess.run(["./a.out"], cwd=folder, check=True, capture_output=True, text=True).stdout.splitlines()


@pytest.mark.parametrize("threads", [1, 3])
def test_calls_allocate_nothing_after_reserve(folder, threads):
    body = f"""
        model_t *m = model_create({threads});
        model_saved_t *saved = model_saved_create();
        SHOW(model_step_reserve(m, 65));
        SHOW(model_step_reserve(m, 64) | model_score_reserve(m, 64, saved));
        allowed = 0;
        SHOW(run_all(m, saved));
    """
    assert run(folder, body) == ["2 step_reserve: n must be at most 64, got 65", "0 ", "0 "]


def test_the_stated_bytes_suffice_and_one_thread_makes_no_system_call(folder):
    before = "#define _GNU_SOURCE\n" + "".join(
        f"#include <{name}.h>\n" for name in ("linux/filter", "linux/seccomp", "sys/prctl", "sys/syscall", "unistd")
    )
    body = """
        static char memory[1 + MODEL_MEMORY_BYTES], handle[1 + MODEL_SCORE_SAVED_BYTES];
        struct sock_filter only_exit[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit_group, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW), BPF_STMT(BPF_RET, SECCOMP_RET_KILL)};
        struct sock_fprog filter = {4, only_exit};
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 9;
        allowed = 0;
        model_t *m = model_create_in(memory + 1, MODEL_MEMORY_BYTES);
        model_saved_t *saved = model_saved_create_in(handle + 1, MODEL_SCORE_SAVED_BYTES);
        int status = run_all(m, saved);
        y[0] = 99;
        status |= model_step(m, 1, x, y, 0.1, &loss) != MODEL_ERROR_BAD_INDEX;
        model_saved_destroy(saved);
        model_destroy(m);
        _exit(status);
    """
    assert run(folder, body, before) == []


def test_supplied_memory_is_never_outgrown(folder):
    body = """
        static char memory[20000];
        printf("%d %d\\n", !model_create_in(memory, 2000), !model_create_in(NULL, 1 << 30));
        model_t *m = model_create_in(memory, sizeof memory);
        SHOW(model_step(m, 1, x, y, 0.1, &loss));
        printf("%zu\\n", allocated);
    """
    refusals, call, allocated = run(folder, body)
    assert (refusals, allocated) == ("1 1", "0")
    assert call.startswith("3 step: needs") and "the memory that was supplied leaves" in call


def test_instances_share_the_weights_that_no_entry_writes(folder):
    body = """
        static char file[600000];
        size_t bytes;
        model_t *m = model_create(1), *twin = model_create(1);
        model_state_save_buffer(m, NULL, file, sizeof file, &bytes);
        SHOW(model_state_load_buffer(twin, NULL, file, bytes));
        printf("%zu\\n", allocated / 480000);
        SHOW(model_state_write(m, "model.0.bias", x, 1600) | model_state_copy(twin, m));
        printf("%zu\\n", allocated / 480000);
    """
    assert run(folder, body) == ["0 ", "0", "0 ", "1"]


def test_every_allocation_may_fail_without_changing_anything(folder):
    body = """
        static char changed[600000], before[600000], after[600000];
        size_t bytes;
        model_t *m = model_create(1);
        model_state_write(m, "model.0.bias", x, 1600);
        model_state_save_buffer(m, NULL, changed, sizeof changed, &bytes);
        model_state_save(m, NULL, "changed.safetensors");
        for (int act = 0; act < 6; act++) {
            int failures = 0, status = 1;
            for (; status; failures++) {
                allowed = -1;
                model_destroy(m);
                m = model_create(1);
                model_saved_t *saved = model_saved_create();
                model_state_save_buffer(m, NULL, before, sizeof before, &bytes);
                allowed = failures;
                status = act == 0 ? model_step(m, 64, x, y, 0.1, &loss)
                       : act == 1 ? model_score_forward(m, 9, x, out, saved)
                       : act == 2 ? model_state_write(m, "model.0.bias", x, 1600)
                       : act == 3 ? model_state_load_buffer(m, NULL, changed, bytes)
                       : act == 4 ? model_state_load(m, NULL, "changed.safetensors") : model_selftest(m);
                model_state_save_buffer(m, NULL, after, sizeof after, &bytes);
                if (status && (status != MODEL_ERROR_OUT_OF_MEMORY || memcmp(before, after, bytes))) return 1;
                model_saved_destroy(saved);
            }
            printf("%d\\n", failures > 1);
        }
        allowed = 0;
        printf("%d\\n", !model_create(1) && !model_saved_create());
    """
    assert run(folder, body) == ["1"] * 7


def test_bad_calls_on_the_state_are_named(folder):
    body = """
        model_t *m = model_create(1);
        model_saved_t *saved = model_saved_create();
        size_t bytes = 0;
        const model_tensor_t *first = model_state_tensor(0);
        printf("%s %s %d %d %zu\\n", first->name, first->dtype, first->rank, (int)first->shape[1], first->bytes);
        printf("%d %d %d\\n", !model_state_tensor(-1), !model_state_tensor(5), model_state_reset(NULL));
        SHOW(model_state_read(m, "weight", x, 4));
        SHOW(model_state_read(m, NULL, x, 4));
        SHOW(model_state_write(m, "model.2.bias", NULL, 20));
        SHOW(model_state_write(m, "model.2.bias", x, 16));
        SHOW(model_state_copy(m, NULL));
        SHOW(model_state_save(m, NULL, NULL));
        SHOW(model_state_save_buffer(m, "random", x, 8, &bytes));
        SHOW(model_state_save_buffer(m, NULL, NULL, 8, &bytes));
        SHOW(model_state_load_buffer(m, NULL, NULL, 8));
        SHOW(model_score_forward(m, 1, x, out, NULL));
        SHOW(model_score_backward(m, saved, out, gradient));
    """
    assert run(folder, body) == [
        "model.0.weight float32 2 300 480000",
        "1 1 1",
        "9 state_read: there is no tensor named weight",
        "1 state_read: name is NULL",
        "1 state_write: values is NULL",
        "2 state_write: model.2.bias has 20 bytes, not 16",
        "1 state_copy: source is NULL",
        "1 state_save: path is NULL",
        "2 state_save_buffer: needs 120 bytes, got 8",
        "1 state_save_buffer: buffer is NULL",
        "1 state_load_buffer: buffer is NULL",
        "1 score_forward: saved is NULL",
        "8 score_backward: saved does not come from a successful score_forward on this instance",
    ]


BOTH = """
#include "model.h"
#include "other.h"
int main(void) { return model_selftest(model_create(2)) || other_selftest(other_create(2)); }
"""


def test_cmake_links_two_libraries_either_way(folder, tmp_path):
    libraries.require_tool("cmake")
    (tmp_path / "main.c").write_text(BOTH)
    lines = ["cmake_minimum_required(VERSION 3.10)", "project(both C)", "find_package(model)", "find_package(other)"]
    for kind in ("shared", "static"):
        lines += f"add_executable({kind} main.c)", f"target_link_libraries({kind} model::{kind} other::{kind})"
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    for command in (["cmake", ".", f"-DCMAKE_PREFIX_PATH={folder}"], ["cmake", "--build", "."], "./shared", "./static"):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert b"libmodel.so" in (tmp_path / "shared").read_bytes()
    assert b"libmodel.so" not in (tmp_path / "static").read_bytes()


def test_pkg_config_finds_a_library(folder, tmp_path):
    libraries.require_tool("pkg-config")
    (tmp_path / "main.c").write_text(BOTH)
    environment = {**os.environ, "PKG_CONFIG_PATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "model", "other"], env=environment, text=True)
    subprocess.run(["cc", *STRICT, "main.c", *shlex.split(flags)], cwd=tmp_path, check=True)
    assert subprocess.run("./a.out", cwd=tmp_path, env=environment).returncode == 0


@pytest.mark.parametrize("seed", range(40))
def test_a_rising_bound_covers_all_smaller_sizes(seed):
    chooser, symbols = random.Random(seed), (sizes.Symbol("n"), sizes.Symbol("k", -9, 9))
    operations = [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a % 3 + b // 2]
    operations += [sizes.minimum, sizes.maximum, lambda a, b: a // sizes.maximum(b, 1)]
    made = [*(each.size for each in symbols), 2, 5]
    for _ in range(5):
        made.append(chooser.choice(operations)(made[-chooser.randint(1, 4)], chooser.choice(made)))
    for size in made:
        for n, k in ((0, 0), (1, 3), (6, 2), (7, 9)):
            smaller = [dict(zip(symbols, (a, b), strict=True)) for a in range(n + 1) for b in range(-k, k + 1)]
            bound = sizes.evaluate(rising_bound(size), {sizes.Symbol("n"): n, sizes.Symbol("k"): k})
            assert max(sizes.evaluate(size, each) for each in smaller) <= bound
