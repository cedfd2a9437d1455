"""LiteRT's reference kernels. Import it with `pytest.importorskip`, since it needs the `peers` extra."""

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tilewright.bench.litert import Tensor, model

__all__ = ["Tensor", "reference", "schema"]


def reference(operator, options, x, constants, y):
    """The result of one operator. Of `y`, only the type, scale and zero point count."""
    content = model(operator, options, x, constants, y)
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x.array)
    interpreter.invoke()
    return interpreter.get_tensor(len(constants) + 1)
