"""examples/classifier: training from C, and the saved weights used from Python, C++, Rust and Java."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import ROOT, run
from idx_samples import sample_arrays, write_folder, write_gzipped_folder
from libraries import require_tool

import aotgrad

EXAMPLE = ROOT / "examples" / "classifier"
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"
EPOCHS = "3"


def arrays(train=300, test=200):
    """Padded to 28 x 28. A quarter of the test labels are wrong, so that the accuracy tells something."""
    found = sample_arrays(train, test)
    found["t10k-labels"][::4] = (found["t10k-labels"][::4] + 1) % 10
    return {name: np.pad(x, [(0, 0), (9, 9), (12, 13)]) if x.ndim == 3 else x for name, x in found.items()}


def linking(out):
    return f"-I{out}", f"-L{out}", "-lmodel", "-Wl,-rpath,$ORIGIN"


def figures(output):
    return np.array(re.findall(r"\d+\.\d+", output), float)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The library, the C program, the data, and what training on it printed and saved."""
    require_tool("/usr/include/zlib.h")
    out = tmp_path_factory.mktemp("classifier")
    run(sys.executable, "-m", "aotgrad", "build", EXAMPLE / "model.py", "-o", out)
    run("cc", "-std=c99", *STRICT, EXAMPLE / "train.c", *linking(out), "-lz", "-o", out / "train")
    write_gzipped_folder(out, arrays())
    (out / "log").write_text(run(out / "train", out, out / "weights", EPOCHS, env={}).stdout)
    return out


def test_c_trains_as_python_does_and_python_loads_its_weights(out):
    printed = run(sys.executable, EXAMPLE / "evaluate.py", out, out / "weights", "--train", EPOCHS).stdout
    in_c, (*in_python, loaded_accuracy) = figures((out / "log").read_text()), figures(printed)
    # Both print losses to four places.
    np.testing.assert_allclose(in_c, in_python, rtol=0, atol=2e-4)
    assert in_c[-1] == loaded_accuracy == 75


@pytest.mark.parametrize(("label", "status"), [(0, 0), (10, 1)])
def test_c_is_clean_under_valgrind(out, tmp_path, label, status):
    require_tool("valgrind")
    data = arrays(train=135, test=20)
    data["train-labels"][-1] = label
    valgrind = "valgrind", "--leak-check=full", "--show-leak-kinds=all", "--errors-for-leak-kinds=all"
    command = out / "train", write_folder(tmp_path, data), tmp_path / "weights", "1"
    assert "ERROR SUMMARY: 0 errors" in run(*valgrind, "--error-exitcode=9", *command, status=status).stderr
    assert (tmp_path / "weights").exists() == (status == 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"train-images": np.zeros((300, 10, 3))}, "not a whole IDX file of 28 x 28 images"),
        ({"t10k-labels": np.zeros(7)}, "t10k images, and a label for each"),
        ({"train-labels": np.full(300, 12)}, "error: train_step.*12"),
        ({"t10k-labels": np.zeros((1, 1))}, "t10k-labels-idx1-ubyte: No such file"),
    ],
)
def test_c_reports_bad_data(out, tmp_path, change, words):
    write_folder(tmp_path, arrays() | change)
    assert re.search(words, run(out / "train", tmp_path, tmp_path / "weights", status=1).stderr)


def cpp(out):
    require_tool("c++")
    run("c++", "-std=c++17", *STRICT, EXAMPLE / "predict.cpp", *linking(out), "-o", out / "predict_cpp")
    return [out / "predict_cpp"]


def rust(out):
    require_tool("rustc")
    options = "--edition=2021", "-Dwarnings", f"-L{out}", "-Clink-arg=-Wl,-rpath,$ORIGIN"
    run("rustc", *options, EXAMPLE / "predict.rs", "-o", out / "predict_rust")
    return [out / "predict_rust"]


def java(out):
    require_tool("javac")
    jdk = Path(shutil.which("javac")).resolve().parents[1]
    options = "-shared", "-fPIC", "-Wall", "-Werror", f"-I{jdk}/include", f"-I{jdk}/include/linux"
    run("cc", *options, EXAMPLE / "classifier_jni.c", *linking(out), "-o", out / "libclassifier_jni.so")
    run("javac", "-d", out, EXAMPLE / "Classifier.java")
    return [jdk / "bin" / "java", "-Xcheck:jni", "-cp", out, f"-Djava.library.path={out}", "Classifier"]


@pytest.mark.parametrize("make", [cpp, rust, java])
def test_other_languages_predict_as_eager_does(out, tmp_path, make):
    command = make(out)

    def predicted(images, weights=out / "weights", status=0):
        images.tofile(tmp_path / "images")
        with open(tmp_path / "images", "rb") as file:
            return run(*command, weights, stdin=file, status=status)

    images, example = arrays(test=257)["t10k-images"].astype(np.uint8), runpy.run_path(str(EXAMPLE / "model.py"))
    example["model"].load_state_dict(aotgrad.load(out / "weights"))
    expected = example["predict"].__wrapped__(aotgrad.tensor(images[:20]))
    rows = np.array([line.split()[1::2] for line in predicted(images[:20]).stdout.splitlines()], float)
    assert rows[:, 0].tolist() == expected["classes"].tolist()
    np.testing.assert_allclose(rows[:, 1], expected["confidence"], rtol=0, atol=1e-4)

    assert predicted(images[:0]).stdout == ""
    assert "257" in predicted(images, status=1).stderr
    assert "784 bytes" in predicted(images[0, 0], status=1).stderr
    assert "absent" in predicted(images[:1], tmp_path / "absent", status=1).stderr
