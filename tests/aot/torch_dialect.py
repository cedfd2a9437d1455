"""Writes functions in MLIR's torch dialect, by running PyTorch's operators on samples of several sizes."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch

from sampled_sizes import SAMPLES, shape_of

_TYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "si8": torch.int8,
    "ui8": torch.uint8,
    "si32": torch.int32,
    "si64": torch.int64,
    "i1": torch.bool,
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()} | {
    torch.qint8: "!torch.qint8",
    torch.quint8: "!torch.quint8",
    torch.qint32: "!torch.qint32",
}
# PyTorch's ScalarType.
_TYPE_CODES = {torch.int8: 1, torch.int32: 3, torch.float16: 5, torch.float32: 6, torch.bfloat16: 15}


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.contiguous().numpy()


@dataclass
class Value:
    name: str
    samples: list[torch.Tensor]

    @property
    def sizes(self) -> list[str]:
        each_axis = zip(*(sample.shape for sample in self.samples), strict=True)
        return [str(sizes[0]) if len(set(sizes)) == 1 else "?" for sizes in each_axis]

    @property
    def element(self) -> str:
        return _TYPE_NAMES[self.samples[0].dtype]

    @property
    def type(self) -> str:
        return f"!torch.vtensor<[{','.join(self.sizes)}],{self.element}>"


class Function:
    """An attribute that is not defined here is an ATen operator: `f.relu(x)`, or `f.add_Tensor(x, y)`."""

    def __init__(self, name: str, write: Callable[["Function"], Value | Sequence[Value]]) -> None:
        self.name = name
        self.inputs: list[Value] = []
        self.resources: dict[str, bytes] = {}
        self._lines: list[str] = []
        self._random = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        results = write(self)
        self.results = [results] if isinstance(results, Value) else list(results)

    def _draw(self, spec: str, sample: int) -> torch.Tensor:
        shape, element = shape_of(spec, sample)
        if (dtype := _TYPES[element]).is_floating_point:
            return torch.randn(shape, generator=self._random).to(dtype)
        low = 0 if element == "ui8" else -128
        return torch.randint(low, low + 256, shape, generator=self._random).to(dtype)

    def input(self, spec: str) -> Value:
        """A new argument, such as `Mx16xf32`."""
        self.inputs.append(Value(f"%arg{len(self.inputs)}", [self._draw(spec, each) for each in SAMPLES]))
        return self.inputs[-1]

    def weight(self, spec: str, *, resource: bool = False, positive: bool = False) -> Value:
        """A random constant, which is `dense` or a `dense_resource`."""
        tensor = self._draw(spec, 0)
        if tensor.is_floating_point():
            tensor = tensor.abs() + 0.5 if positive else tensor / tensor[0].numel() ** 0.5
        value, data = Value("", [tensor for _ in SAMPLES]), to_numpy(tensor).tobytes()
        if resource:
            self.resources[key := f"{self.name}_{len(self.resources)}"] = data
        literal = f"dense_resource<{key}>" if resource else f'dense<"0x{data.hex().upper()}">'
        value.name = self._emit(f"torch.vtensor.literal({literal} : tensor<{spec}>) : {value.type}")
        return value

    def _emit(self, operation: str, results: int = 1) -> str:
        name = f"%{len(self._lines)}"
        self._lines.append(f"  {name}{f':{results}' if results > 1 else ''} = {operation}")
        return name

    def _operand(self, given: object) -> tuple[str, str]:
        """Its name and its type."""
        match given:
            case Value():
                return given.name, given.type
            case torch.dtype():
                return self._operand(_TYPE_CODES[given])
            case list() | tuple():
                items = [self._operand(item) for item in given]
                names, types = (", ".join(item[part] for item in items) for part in (0, 1))
                kind = f"!torch.list<{'vtensor' if 'vtensor' in types else 'int'}>"
                return self._emit(f"torch.prim.ListConstruct {names} : ({types}) -> {kind}"), kind
            case None:
                kind, text = "none", ""
            case bool():
                kind, text = "bool", str(given).lower()
            case float():
                kind, text = "float", f"{given:.17e}"
            case int():
                kind, text = "int", str(given)
            case _:
                kind, text = "str", f'"{given}"'
        return self._emit(f"torch.constant.{kind} {text}"), f"!torch.{kind}"

    def _call(self, name: str, overload: str, given: Sequence[object], named: dict[str, object]) -> Value:
        def sample_of(argument: object, sample: int) -> object:
            if isinstance(argument, list):
                return [sample_of(item, sample) for item in argument]
            return argument.samples[sample] if isinstance(argument, Value) else argument

        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        result = Value("", [operator(*sample_of(list(given), each), **named) for each in SAMPLES])
        omitted = operator._schema.arguments[len(given) :]
        operands = map(
            self._operand, [*given, *(named.get(each.name, each.default_value) for each in omitted)]
        )
        names, types = map(", ".join, zip(*operands, strict=True))
        full_name = f"torch.aten.{name}.{overload}".rstrip(".")
        result.name = self._emit(f"{full_name} {names} : {types} -> {result.type}")
        return result

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        name, overload = re.fullmatch(
            r"(\w+?)(?:_(Tensor\w*|Scalar|int|dim|dtype|self|using_ints))?", operator
        ).groups()
        return lambda *given, **named: self._call(name, overload or "", given, named)

    def __str__(self) -> str:
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.inputs)
        names = ", ".join(value.name for value in self.results)
        types = ", ".join(value.type for value in self.results)
        head = f"func.func @{self.name}({arguments}) -> ({types}) {{"
        return "\n".join([head, *self._lines, f"  return {names} : {types}", "}\n"])


def module(functions: Sequence[Function]) -> str:
    # A resource starts with its alignment.
    blobs = [
        f'{key}: "0x04000000{data.hex().upper()}"' for f in functions for key, data in f.resources.items()
    ]
    resources = "{-# dialect_resources: { builtin: {\n" + ",\n".join(blobs) + "\n} } #-}\n"
    return "".join(map(str, functions)) + (resources if blobs else "")
