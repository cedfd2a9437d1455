"""Writes a function to f.mlir, and runs `tilewright` for the ET-SoC-1."""

from pathlib import Path

from tilewright.cli import main


def write(shapes="?x? ?x? ?x?", elements="f32 f32", op="matmul", fill=None, name="product"):
    operand, result = elements.split()
    a, b, c = (f"tensor<{s}x{e}>" for s, e in zip(shapes.split(), (operand, operand, result), strict=True))
    start = f"""%e = tensor.empty() : {c}
  %v = arith.constant {fill} : {result}
  %c = linalg.fill ins(%v : {result}) outs(%e : {c}) -> {c}"""
    Path("f.mlir").write_text(f"""func.func @{name}(%a: {a}, %b: {b}{"" if fill else f", %c: {c}"}) -> {c} {{
  {start if fill else ""}
  %r = linalg.{op} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
  return %r : {c}
}}""")


def command(capsys, line, status=0):
    assert main([*line.split(), "--arch", "et_soc1"]) == status
    printed = capsys.readouterr()
    return printed.err if status else printed.out
