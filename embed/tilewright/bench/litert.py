"""XNNPACK as a peer: LiteRT models of one operator, built in memory."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tilewright.runtime.native import Array

_SCHEMA_VERSION = 3


class Tensor(NamedTuple):
    array: Array
    # If it is quantised: one, or one for each index of `axis`.
    scales: Sequence[float] | Array = ()
    axis: int = 0
    zero_point: int = 0


def _described(tensor: Tensor, buffer: int) -> Any:
    kind = getattr(schema.TensorType, tensor.array.dtype.name.upper())
    described = schema.TensorT(list(tensor.array.shape), kind, buffer)
    if count := len(tensor.scales):
        described.quantization = schema.QuantizationParametersT(
            scale=list(tensor.scales), zeroPoint=[tensor.zero_point] * count, quantizedDimension=tensor.axis
        )
    return described


def model(operator: str, options: Any, x: Tensor, constants: Sequence[Tensor], y: Tensor) -> bytes:
    # Buffer 0 is the empty one, for tensors that are not constant.
    buffers = [schema.BufferT(), *(schema.BufferT(each.array.ravel().view(np.uint8)) for each in constants)]
    tensors = [*(_described(each, number) for number, each in enumerate([x, *constants])), _described(y, 0)]
    *inputs, output = range(len(tensors))
    options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
    node = schema.OperatorT(0, inputs, [output], options_type, options)
    code = schema.OperatorCodeT(builtinCode=getattr(schema.BuiltinOperator, operator))
    whole = schema.ModelT(_SCHEMA_VERSION, [code], [schema.SubGraphT(tensors, [0], [output], [node])])
    whole.buffers = buffers
    builder = flatbuffers.Builder(sum(each.array.nbytes for each in constants) + 4096)
    builder.Finish(whole.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def call(
    operator: str, options: Any, x: Tensor, constants: Sequence[Tensor], y: Tensor, threads: int
) -> Callable[[], Array]:
    """A call that returns the result. `x` is in LiteRT's memory already, and `y` is only a pattern."""
    interpreter = Interpreter(model_content=model(operator, options, x, constants, y), num_threads=threads)
    interpreter.allocate_tensors()
    if interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
        raise RuntimeError(f"LiteRT did not hand {operator} to XNNPACK")
    interpreter.set_tensor(0, x.array)
    # The public `invoke` counts references to the result first, which takes longer than a small product.
    invoke, result = interpreter._interpreter.Invoke, interpreter.tensor(len(constants) + 1)()

    def run() -> Array:
        invoke()
        return result  # type: ignore[no-any-return]

    vars(run)["owner"] = interpreter
    return run


def fully_connected(x: Tensor, constants: Sequence[Tensor], y: Tensor, threads: int) -> Callable[[], Array]:
    """The constants are the weights, N by K, and any bias."""
    return call("FULLY_CONNECTED", schema.FullyConnectedOptionsT(), x, constants, y, threads)
