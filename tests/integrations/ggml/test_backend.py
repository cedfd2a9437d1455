"""The back end inside ggml and llama.cpp."""

import csv
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from availability import installed
from compiled import command
from exported import LIBRARY, run
from llama_builds import backend, built, ggml_source
from products import dense_kinds, pick, random_sizes
from quantized_reference import quantized_kinds
from tilewright.bench import random_llama
from tilewright.integrations.c_library import compiling
from tilewright.integrations.ggml.export import DENSE
from tilewright.machine.target import Target
from tilewright.ops.dense.planning import kernels_for
from tilewright.ops.quantized.formats import formats
from tilewright.ops.quantized.planning import QuantizedPlanner

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_scratch_folder")]
HERE, HOST = Path(__file__).parent, Target.host()
FORMATS = {name: each for name, each in formats(LIBRARY).items() if each.ggml is not None}
# Making and quantising the weights of the larger cases would take minutes.
MODEST = r"^(?!.*(?:\bm=\d{4}|\bk=\d{5}|\bn=\d{4}|n_mats=\d{3}|bs=\[\d{3}))"


def program(libraries="build/bin"):
    folder = built(libraries)
    flags = [f"-I{ggml_source()}/include", f"-L{folder}", f"-L{built('build/bin')}", "-rdynamic"]
    libraries = ["-lggml", "-lggml-cpu", "-lggml-base"]
    run(installed("gcc"), "-O1", "-Wall", "-Werror", HERE / "program.c", *flags, *libraries, "-o", "program")
    path = os.pathsep.join(map(str, (folder, built("build/bin"))))
    return lambda *words, **keywords: run("./program", *words, LD_LIBRARY_PATH=path, **keywords)


@pytest.mark.parametrize(("operation", "least"), [("MUL_MAT", 20), ("MUL_MAT_ID", 2)])
def test_ggmls_own_tests_pass_for_every_type(operation, least):
    words = ["-b", "Tilewright", "-o", operation, "-p", MODEST, "--output", "csv"]
    finished = run(built("build/bin/test-backend-ops"), *words, GGML_BACKEND_PATH=str(backend()))
    cases = [row for row in csv.DictReader(finished.stdout.splitlines()) if row["supported"] == "1"]
    assert [row for row in cases if row["error_message"]] == []
    ran = Counter(row["op_params"].split(",")[0].removeprefix("type_a=").upper() for row in cases)
    assert ran.keys() == {*FORMATS, *DENSE} and min(ran.values()) >= least, ran
    assert ran.total() > 400


@pytest.mark.parametrize(("libraries", "threads"), [("build", 1), ("build", 2), ("no-openmp", 2)])
def test_weights_in_its_buffer_are_moved_viewed_and_multiplied_on_ggmls_threads(libraries, threads):
    kinds = pytest.importorskip("gguf").GGMLQuantizationType
    # That build is slow, and the threads are all that differs.
    names = [*FORMATS, *DENSE] if libraries == "build" else [*FORMATS][:1]
    cases = (f"{kinds[name].value},70,{n},512,0" for name in names for n in (150, 9))
    finished = program(f"{libraries}/bin")(backend(), threads, *cases)
    lines = [line.split() for line in finished.stdout.splitlines()]
    assert [line[0].upper() for line in lines[::2]] == [name.upper() for name in names]
    for name, (_, _, one_row, many_rows) in zip(names, lines[::2], strict=True):
        if name in DENSE:
            tiles = {each.tile.name for each in kernels_for(LIBRARY.products[DENSE[name]], HOST)}
            assert {one_row, many_rows} <= tiles
        else:
            kernels = QuantizedPlanner.of(FORMATS[name], "s8", HOST).kernels
            assert [one_row, many_rows] == [kernels[end].tile.in_format(name) for end in (0, -1)]


def test_differential_products(fuzz):
    """Against ggml's CPU back end."""
    kinds, run_program, path = pytest.importorskip("gguf").GGMLQuantizationType, program(), backend()

    def check(seed):
        random = np.random.default_rng(seed)
        name, (m, n, k) = pick(random, [*FORMATS, *DENSE]), random_sizes(random, 1, 1 << 22)
        k += -k % (FORMATS[name].block if name in FORMATS else 1)
        run_program(path, pick(random, [1, 2, 3]), f"{kinds[name].value},{m},{max(n, 5)},{k},{seed}")
        yield dense_kinds(DENSE[name], prepacked=True, batch=True) if name in DENSE else quantized_kinds(name)

    fuzz("ggml", check, seeded=3)


CHANGES = {
    "version": ("CMakeLists.txt", "set(GGML_VERSION_MINOR ", "set(GGML_VERSION_MINOR 9"),
    "table": (
        "src/ggml-backend-impl.h",
        "struct ggml_backend_buffer_i {",
        "struct ggml_backend_buffer_i { void *x;",
    ),
    "operations": ("include/ggml.h", "GGML_OP_DUP,", "GGML_OP_DUP, GGML_OP_NEW,"),
    "beyond repair": ("src/ggml-backend-impl.h", "(*supports_op)", "(*takes_op)"),
}


def changed_source(change):
    shutil.copytree(ggml_source() / "include", "other/include")
    Path("other/src").mkdir()
    for name in ("CMakeLists.txt", "src/ggml-backend-impl.h"):
        shutil.copy(ggml_source() / name, f"other/{name}")
    name, old, new = CHANGES[change]
    text = Path("other", name).read_text()
    assert old in text
    Path("other", name).write_text(text.replace(old, new))
    quickest = ["--formats", next(iter(FORMATS)), "--variants", 0]
    return ["export", "--for", "ggml", "--ggml-source", "other", *quickest, "-o", "other.so"]


@pytest.mark.parametrize("change", ["version", "table", "operations"])
def test_it_refuses_another_ggml(capsys, change):
    assert command(capsys, *changed_source(change))[0] == 0
    complaint = program()("./other.so", 1, status=3).stderr
    assert "the ggml back end is not used: it was built for ggml" in complaint
    assert ("headers differ" in complaint) == (change != "version")


def test_an_interface_that_does_not_compile_is_refused_before_the_kernels_are(capsys, monkeypatch):
    monkeypatch.delattr(compiling, "objects")
    status, _, err = command(capsys, *changed_source("beyond repair"))
    assert status == 1 and "other: this ggml's interface" in err and "supports_op" in err
    assert err.count("\n") == 1 and not Path("other.so").exists()


def test_it_refuses_a_lesser_cpu():
    least = Target(HOST.arch)
    if least.cpu_data == HOST.cpu_data:
        pytest.skip("this CPU is the least of its architecture")
    assert "exported for a CPU" in program()(backend(), 1, status=3, TILEWRIGHT_CPU=least.cpu).stderr


def write_adapter(shape):
    """Its matrices follow the model's into our buffer, and only those in F16 are ours to multiply."""
    writer, random = pytest.importorskip("gguf").GGUFWriter("lora.gguf", "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8)
    for name, dtype in (("attn_q", np.float16), ("attn_output", np.float32)):
        for side, sizes in (("a", (8, shape.width)), ("b", (shape.width, 8))):
            values = random.standard_normal(sizes) * 0.5 * sizes[1] ** -0.5
            writer.add_tensor(f"blk.0.{name}.weight.lora_{side}", values.astype(dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize(
    ("mix", "experts", "adapter"),
    [("Q4_K_M", 0, ""), ("Q8_0", 0, "lora.gguf"), ("F16", 4, ""), ("Q5_0", 4, "")],
)
def test_a_model_gives_the_same_logits_in_llama_cpp_python(mix, experts, adapter):
    pytest.importorskip("gguf"), pytest.importorskip("llama_cpp")
    shape = random_llama.Shape(256, 2, 4, 2, 512, 1000, experts)
    random_llama.write(Path("f16.gguf"), shape)
    write_adapter(shape)
    log = run(
        sys.executable, HERE / "logits.py", backend(), mix, adapter, PYTHONPATH=os.pathsep.join(sys.path)
    )
    assert log.stderr.count("Tilewright model buffer size") == 1
    assert ("Tilewright LoRA buffer size" in log.stderr) == bool(adapter)
    stock, ours = np.load("logits.npy")
    errors = np.linalg.norm(ours - stock, axis=1) / np.linalg.norm(stock, axis=1)
    # Rounding may send a few tokens to another expert.
    assert errors.any() and np.quantile(errors, 0.75 if experts else 1) < (0.01 if mix == "F16" else 0.06)


def test_python_names_a_file_that_is_no_back_end():
    pytest.importorskip("llama_cpp")
    Path("text.so").write_text("not a library")
    script = "import sys, tilewright.ggml; tilewright.ggml.load(sys.argv[1])"
    for path, cause in (
        ("missing.so", "No such file"),
        ("text.so", "too short"),
        (np._core._multiarray_umath.__file__, "is not from"),
    ):
        finished = run(sys.executable, "-c", script, path, status=1, PYTHONPATH=os.pathsep.join(sys.path))
        assert f"InputError: {path}: " in (last := finished.stderr.splitlines()[-1]) and cause in last
