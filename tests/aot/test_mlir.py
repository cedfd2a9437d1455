"""What the MLIR front end understands, and how it refuses the rest."""

import math
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkouts import ROOT
from networks import Writer, small_cnn
from tilewright.aot import mlir
from tilewright.aot.graph import arrays, indices
from tilewright.aot.mlir.named import PRODUCTS
from tilewright.aot.network.schedule import schedule
from tilewright.machine.target import Target
from tilewright.support.errors import InputError

EXAMPLE = ROOT / "examples" / "matmul.mlir"
FILLED = """\
module @model attributes {some.flag = #some.thing<"x">} {
  func.func public @filled(%a: tensor<?x8xi8> {some.name = "a"}, %b: tensor<8x?xi8>) -> tensor<?x?xi32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %m = tensor.dim %a, %c0 : tensor<?x8xi8>
    %n = tensor.dim %b, %c1 : tensor<8x?xi8>
    %start = arith.constant -7 : i32
    %e = tensor.empty(%m, %n) : tensor<?x?xi32>
    %c = linalg.fill ins(%start : i32) outs(%e : tensor<?x?xi32>) -> tensor<?x?xi32>
    %d = linalg.matmul ins(%a, %b : tensor<?x8xi8>, tensor<8x?xi8>)
                       outs(%c : tensor<?x?xi32>) -> tensor<?x?xi32> loc(#place)
    func.return %d : tensor<?x?xi32>
  }
}
#place = loc("model.py":1:2)
"""


def product(op, lhs, rhs, out, name="f"):
    lhs, rhs, out = (f"tensor<{shape}>" for shape in (lhs, rhs, out))
    return (
        f"func.func @{name}(%a: {lhs}, %b: {rhs}, %c: {out}) -> {out} {{\n"
        f"  %d = linalg.{op} ins(%a, %b : {lhs}, {rhs}) outs(%c : {out}) -> {out}\n"
        f"  return %d : {out}\n}}\n"
    )


def maps(*results, loops="m, n, k"):
    return "indexing_maps = [" + ", ".join(f"affine_map<({loops}) -> ({axes})>" for axes in results) + "]"


def square(op, element="f32"):
    return product(op, *[f"4x4x{element}"] * 3)


UTIL = square("matmul").replace("func.func", "util.func public").replace("return", "util.return")
UNSIGNED = "{cast = #linalg.type_fn<cast_unsigned>}"


def test_the_example():
    (function,) = mlir.read(EXAMPLE)
    assert (function.name, function.types, function.line) == ("matmul_dynamic", "f32f32f32", 5)
    assert [operand.argument for operand in (function.lhs, function.rhs, function.out)] == [0, 1, 2]
    assert function.sizes([(2, 3), (3, 4), (2, 4)]) == {"M": 2, "K": 3, "N": 4}
    with pytest.raises(InputError, match=r"matmul\.mlir:5: K is 3 in %lhs but 5 in %rhs"):
        function.sizes([(2, 3), (5, 4), (2, 4)])
    with pytest.raises(InputError, match=r"%acc: \?x\?xf32 has the shape 8"):
        function.sizes([(2, 3), (3, 4), (8,)])


@pytest.mark.parametrize("newline", ["\r\n", "\r", "\t \n"])
def test_files_as_people_save_them(tmp_path, newline):
    path = tmp_path / "saved.mlir"
    path.write_bytes(("\ufeff" + EXAMPLE.read_text().replace("\n", newline)).encode())
    assert mlir.read(path) == mlir.parse(EXAMPLE.read_text(), str(path))


def test_a_fill():
    (function,) = mlir.parse(FILLED)
    assert (function.types, function.out.argument, function.fill) == ("s8s8s32", None, -7)
    assert function.static_sizes == (("K", 8),)


@pytest.mark.parametrize(
    ("constant", "element", "value"),
    [
        ("1.5", "f32", 1.5),
        ("0xFF800000", "f32", float("-inf")),
        ("0x3FC0", "bf16", 1.5),
        ("4294967295", "i32", -1),
    ],
)
def test_a_splat_is_a_fill_however_large(constant, element, value):
    out = f"tensor<100000x100000x{element}>"
    text = product("matmul", f"?x?x{element}", f"?x?x{element}", out[7:-1]).replace(f", %c: {out}", "")
    (function,) = mlir.parse(text.replace("%d =", f"%c = arith.constant dense<{constant}> : {out} %d ="))
    assert function.fill == value


@pytest.mark.parametrize(
    ("op", "shapes", "axes"),
    [
        ("matmul " + maps("k, m", "k, n", "m, n"), "3x2 3x4 2x4", "KM KN MN"),
        ("matmul {" + maps("m, k", "n, k", "m, n") + "}", "2x3 4x3 2x4", "MK NK MN"),
        ("matmul_transpose_b", "2x3 4x3 2x4", "MK NK MN"),
        (
            "batch_matmul " + maps("b,m,k", "b,n,k", "b,m,n", loops="b,m,n,k"),
            "?x2x3 5x4x3 5x2x4",
            "BMK BNK BMN",
        ),
        ("matvec", "2x3 3 2", "MK K M"),
        ("vecmat", "3 3x4 4", "K KN N"),
        ("mmt4d", "2x3x8x1 4x3x16x1 2x4x8x16", "MKM0K0 NKN0K0 MNM0N0"),
    ],
)
def test_axes(op, shapes, axes):
    (function,) = mlir.parse(product(op, *(f"{shape}xf32" for shape in shapes.split())))
    assert " ".join("".join(operand.axes) for operand in (function.lhs, function.rhs, function.out)) == axes


@pytest.mark.parametrize(
    ("op", "elements", "types"),
    [
        ("matmul", "bf16 bf16 f32", "bf16bf16f32"),
        ("matmul", "ui8 si8 i32", "u8s8s32"),
        ("matmul {cast = #linalg.type_fn<cast_signed>}", "i8 i4 i32", "s8s4s32"),
        ("matmul {cast = #linalg.type_fn<cast_unsigned>}", "i8 i8 i32", "u8u8s32"),
    ],
)
def test_types(op, elements, types):
    assert mlir.parse(product(op, *(f"?x?x{element}" for element in elements.split())))[0].types == types


@pytest.mark.parametrize("op", PRODUCTS)
def test_cast_unsigned_is_refused_where_mlir_would_ignore_it(op):
    name, shapes = op.removeprefix("linalg."), ["4x" * len(axes.split()) for axes in PRODUCTS[op]]
    text = product(f"{name} {UNSIGNED}", *map(str.__add__, shapes, ("i8", "i8", "i32")))
    if name in ("matmul", "matmul_transpose_a", "matmul_transpose_b", "batch_matmul"):
        assert mlir.parse(text)[0].types == "u8u8s32"
    else:
        with pytest.raises(InputError, match=f"in.mlir:2: {op} has no cast attribute"):
            mlir.parse(text, "in.mlir")


@pytest.mark.parametrize(
    "results",
    [
        "tensor<4x4xf32>",
        '(tensor<4x4xf32> {iree.abi.name = "y"}) attributes {iree.reflection = {a = "b"}}',
        "%c attributes {inlining_policy = #util.inline.never, nosideeffects}",
        "(%c {some.flag})",
        "%a as tensor<4x4xf32>",
    ],
)
def test_util_func_is_a_function(results):
    text = UTIL.replace(") -> tensor<4x4xf32> {", f' {{iree.abi.name = "c"}}) -> {results} {{')
    assert mlir.parse(text) == mlir.parse(square("matmul"))


@pytest.mark.parametrize("flags", [[], ["--mlir-print-debuginfo"]])
def test_what_iree_makes_of_a_file_means_the_same(flags):
    compiler = pytest.importorskip("iree.compiler", reason="IREE is not installed")
    unsigned = product(f"matmul {maps('m, k', 'n, k', 'm, n')} {UNSIGNED}", "?x3xi8", "4x3xi8", "?x4xi32")
    filled = "\n".join(FILLED.splitlines()[1:-2]).replace(" loc(#place)", "")
    text = EXAMPLE.read_text() + unsigned + filled + product("vecmat", "3xf16", "3x?xf16", "?xf32", "g")
    written = compiler.compile_str(text, extra_args=["--compile-to=input", *flags], output_format="mlir-text")
    assert b"util.func public @f(" in written

    def meanings(text):
        return [replace(function, line=0, arguments=()) for function in mlir.parse(text)]

    assert meanings(written.decode()) == meanings(text)


def test_several_functions():
    functions = mlir.parse(square("matmul") + FILLED)
    assert [(function.name, function.line) for function in functions] == [("f", 2), ("filled", 14)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("// nothing\n", " holds no function"),
        (square("softmax"), "2: the operation linalg.softmax is not supported; write it as a linalg.generic"),
        (square("matmul").replace("return", "%x = scf.if %d {}\nreturn"), "3: the operation scf.if"),
        (square("matmul").replace("linalg.matmul", '"linalg.matmul"'), "2: linalg.matmul is in generic form"),
        (square("matmul {fast}"), "2: the attribute fast of linalg.matmul"),
        (square(f"matmul {UNSIGNED}", "si8"), "2: cast_unsigned contradicts si8"),
        (square("matmul {cast = #linalg.type_fn<cast_signed>}", "ui8"), "2: cast_signed contradicts ui8"),
        (
            UTIL.replace("-> tensor<4x4xf32> {", "-> %z {"),
            "1: the result is tied to %z, which is no argument",
        ),
        (UTIL.replace("-> tensor<4x4xf32> {", "-> %c as tensor<f32> {"), "3: @f returns tensor<4x4xf32>"),
        ("util.func private @f(%a: tensor<4xf32>)", "1: @f must have a body"),
        (square("matmul {cast = 3}"), "2: cast = 3"),
        (
            square("matmul " + maps("k", "k, n", "m, n")),
            "2: linalg.matmul needs a tensor of rank 1",
        ),
        (
            square("matmul " + maps("m, k", "k, n", "m, m")),
            "2: the outs of linalg.matmul must all have one map",
        ),
        (square("matmul_transpose_a " + maps("m, k", "k, n", "m, n")), "2: the attribute indexing_maps"),
        (square("batch_matmul"), "2: linalg.batch_matmul needs a tensor of rank 3"),
        (square("matmul", "complex<f32>"), "1: complex<f32> is not a supported element type"),
        (square("matmul").replace("tensor", "memref"), "1: memref<4x4xf32> is not supported"),
        (square("matmul").replace("outs(%c", "outs(%d"), "2: linalg.matmul uses a value that is not defined"),
        (square("matmul") * 2, "5: @f is defined twice"),
        (square("matmul")[:-3], "3: "),
        (
            product("matmul", "2x3xf32", "4x5xf32", "2x5xf32"),
            "2: the operands of linalg.matmul disagree: K is 3",
        ),
        ('#a = "' + "x" * 100, "1: a string is not closed"),
        ("func.func private @f()", "1: @f must have a body"),
        (FILLED.replace("outs(%c ", "outs(%e "), "8: this tensor.empty is read, and it holds no values"),
        (FILLED.replace("(%m, %n)", "(%m)"), "8: tensor.empty needs 2 sizes"),
        (FILLED.replace("-7", "1.5"), "7: 1.5 is not a value of i32"),
        (FILLED.replace("-7", "99999999999"), "7: "),
        (FILLED.replace("-7 : i32", "1 : i99999999999"), "7: "),
        ("#a = " + "[" * 100_000, "1: brackets are nested deeper than the limit of 32"),
        ("#a = dense<0.0> : tensor<999999x999999xf32>", "1: Could not parse"),
        (
            "!t0 = i8\n" + "".join(f"!t{n + 1} = tuple<!t{n}, !t{n}>\n" for n in range(64)),
            "11: !t10 expands past",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_errors_name_the_file_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=re.escape(f"in.mlir:{message}")):
        mlir.parse(text, "in.mlir")


def test_the_size_limit(tmp_path):
    with (tmp_path / "big.mlir").open("w") as file:
        file.truncate(mlir.SIZE_LIMIT + 1)
    with pytest.raises(InputError, match="limit of 1024 MiB"):
        mlir.read(tmp_path / "big.mlir")


TOKENS = re.findall(r"[\w%@#.]+|->|\s+|.", FILLED)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(TOKENS) - 1), st.integers(0, 4), st.sampled_from(TOKENS))
def test_damaged_text_parses_or_gets_one_line(start, length, replacement):
    try:
        assert mlir.parse("".join([*TOKENS[:start], replacement, *TOKENS[start + length :]]), "in.mlir")
    except InputError as error:
        assert re.fullmatch(r"in\.mlir:.+", str(error))


def constant(literal, type, resources=""):
    """The values of a constant."""
    text = f"func.func @f() -> tensor<{type}> {{\n%c = arith.constant {literal} : tensor<{type}>\n"
    (network,) = mlir.parse(f"{text}return %c : tensor<{type}>\n}}\n{resources}", "in.mlir")
    (result,) = network.results
    return arrays.evaluate(result.element, indices.loops_over(result.shape)).tolist()


def resource(data):
    return (
        f'{{-#\n dialect_resources: {{ builtin: {{\n a.b: "0x04000000", "w 1": "0x04000000{data}" }} }}\n#-}}'
    )


@pytest.mark.parametrize(
    ("literal", "type", "values"),
    [
        ("dense<[[1.5, -2.0e+00],\n [0x7F800000, 3]]>", "2x2xf32", [[1.5, -2], [math.inf, 3]]),
        ("dense<[0x3FC0, 1.001]>", "2xbf16", [1.5, 1]),
        ("dense<[255, -128]>", "2xi8", [-1, -128]),
        ("dense<[true, false]>", "2xi1", [True, False]),
        ('dense<"0x05">', "3xi1", [True, False, True]),
        ('dense<"0x0000C03F000000c0">', "2xf32", [1.5, -2]),
        ('dense<"0x003E">', "3xf16", [1.5] * 3),
        ('dense<"0x0F07">', "2xi4", [-1, 7]),
        ("dense<>", "0x3xf32", []),
        ('dense_resource<"w 1">', "2xi16", [1, -2]),
    ],
)
def test_constants(literal, type, values):
    assert constant(literal, type, resource("0100FEFF")) == values


@pytest.mark.parametrize(
    ("literal", "type", "message"),
    [
        ("dense<[[1, 2, 3], [4]]>", "2x2xi8", "does not have the shape of its type"),
        ("dense<[1]>", "99999999999x99999999xi8", "does not have the shape of its type"),
        ("dense<[1, 256]>", "2xi8", "256 is not a value of i8"),
        ("dense<[1, x]>", "2xf32", "x is not a value of f32"),
        ('dense<"0x0000C03F00">', "2xf32", "has 5 bytes of data, and its type needs 8"),
        ('dense<"0x0G">', "2xi8", "not pairs of hexadecimal digits"),
        ('dense_resource<"w 1">', "3xi16", "has 4 bytes of data, and its type needs 6"),
        (
            "dense_resource<__elided__>",
            "2xi16",
            "does not hold the resource __elided__; export it with its weights",
        ),
        ("dense<1>", "?xi8", "a constant has no dynamic sizes"),
    ],
)
def test_bad_constants(literal, type, message):
    with pytest.raises(InputError, match=f"in.mlir:2: .*{message}"):
        constant(literal, type, resource("0100FEFF"))


@pytest.mark.parametrize(
    ("operation", "advice"),
    [
        ("torch.aten.mm", "torch-backend-to-linalg-on-tensors-backend-pipeline"),
        ("hal.tensor.import", "from before IREE's own passes"),
        ("func.call", "inline the calls"),
        ("math.sin", "do it outside and pass its result in"),
    ],
)
def test_advice_fits_the_operation(operation, advice):
    with pytest.raises(
        InputError, match=f"in.mlir:2: the operation {operation} is not supported; .*{advice}"
    ):
        mlir.parse(square("matmul").replace("linalg.matmul", operation), "in.mlir")


def test_a_guard_that_a_product_cannot_check_makes_a_network():
    (function,) = mlir.parse(FILLED.replace("(%m, %n)", "(%n, %m)"))
    with pytest.raises(InputError, match="10: axis 1 of %b is 3 and must be 2"):
        function.sizes([(2, 8), (8, 3)])


WRITER = Writer()
LAYERS = re.findall(r'"0x\w+"|[\w%@#.]+|->|\s+|.', WRITER.text(small_cnn(WRITER)))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(LAYERS) - 1), st.integers(0, 2), st.sampled_from(LAYERS))
def test_a_damaged_network_is_scheduled_or_gets_one_line(start, length, replacement):
    try:
        (network,) = mlir.parse("".join([*LAYERS[:start], replacement, *LAYERS[start + length :]]), "in.mlir")
        assert schedule(network, Target.host()).stages
    except InputError as error:
        assert re.fullmatch(r"in\.mlir:.+", str(error))


@pytest.mark.parametrize(
    "step",
    [
        "%a{n} = arith.divui %s{m}, %c2 : index\n%b{n} = arith.divui %s{m}, %c3 : index\n"
        "%s{n} = arith.addi %a{n}, %b{n} : index",
        "%a{n} = arith.addi %s{m}, %c2 : index\n%s{n} = arith.muli %a{n}, %s{m} : index",
    ],
    ids=["divisions", "products"],
)
def test_sizes_that_double_at_each_step_are_not_written_out(step):
    lines = [
        "func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {",
        *(f"%c{n} = arith.constant {n} : index" for n in (0, 2, 3)),
        "%s0 = tensor.dim %x, %c0 : tensor<?xf32>\n%t0 = arith.cmpi ult, %s0, %c3 : index",
        *(step.format(n=m + 1, m=m) + f"\n%t{m + 1} = arith.andi %t{m}, %t{m} : i1" for m in range(80)),
        'cf.assert %t80, "small"',
        "%r = tensor.extract_slice %x[0] [%s80] [1] : tensor<?xf32> to tensor<?xf32>",
        "return %r : tensor<?xf32> }",
    ]
    (network,) = mlir.parse("\n".join(lines))
    assert [*network.sizes([(0,)]).values()] == [0] and schedule(network, Target.host()).stages
