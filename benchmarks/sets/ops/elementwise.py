"""Ops whose every result depends on one position."""

import numpy as np

from benchmarks.row import Function, Tensor
from benchmarks.sets.ops.case import (
    MATRIX,
    Case,
    F,
    Input,
    LazyModule,
    flags,
    floats,
    integers,
    torch,
)

POSITIVE, WITHIN_ONE = floats(low=0.5, high=4), floats(low=-0.9, high=0.9)
ANY = floats()
FLAGS = flags((2048, 2048))
PAIR = {"a": ANY, "b": POSITIVE}


def named(name: str, module: LazyModule = torch) -> Function:
    return lambda *tensors: getattr(module, name)(*tensors)


def unary(names: str, x: Input = ANY, module: LazyModule = torch) -> list[Case]:
    """Ops that PyTorch knows by the same name."""
    return [Case(name, {"x": x}, named(name, module)) for name in names.split()]


def predicates(inputs: dict[str, Input], **theirs: str) -> list[Case]:
    return [Case(op, inputs, named(name), differentiable=False) for op, name in theirs.items()]


def add_three(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return (a + b).add_(c)


CASES = [
    *unary("abs asinh atan ceil clone cos cosh erf exp expm1 floor neg relu round"),
    *unary("sigmoid sign sin sinh square tanh"),
    *unary("acos asin atanh tan", WITHIN_ONE),
    *unary("log log1p reciprocal rsqrt sqrt", POSITIVE),
    *unary("acosh", floats(low=1.1, high=9)),
    *unary("elu gelu relu6 selu silu softplus", module=F),
    Case("leaky_relu", {"x": ANY}, lambda x: F.leaky_relu(x, 0.2)),
    Case("prelu", {"x": ANY, "alpha": floats(MATRIX[1:])}, named("prelu", F)),
    Case(
        "clip_by_value",
        {"x": ANY},
        lambda x: x.clamp(-1, 2),
        {"clip_value_min": -1, "clip_value_max": 2},
    ),
    # PyTorch's autograd has no gradient to give for these four.
    Case("step", {"x": ANY}, lambda x: x.sign().relu_(), differentiable=False),
    Case("ones_like", {"x": ANY}, named("ones_like"), differentiable=False),
    Case("zeros_like", {"x": ANY}, named("zeros_like"), differentiable=False),
    Case("stop_gradient", {"x": ANY}, named("detach"), differentiable=False),
    Case("cast", {"x": ANY}, lambda x: x.int(), {"dtype": "int32"}, differentiable=False),
    *(
        Case(name, PAIR, named(name))
        for name in ["add", "sub", "mul", "div", "maximum", "minimum", "atan2"]
    ),
    Case("add", {"a": ANY, "b": floats(MATRIX[1:])}, named("add"), variant="and a row"),
    Case("mul", {"a": ANY, "b": floats((MATRIX[0], 1))}, named("mul"), variant="by a column"),
    Case("add_n", dict.fromkeys("abc", ANY), add_three),
    Case("mod", PAIR, named("remainder")),
    Case("pow", {"base": POSITIVE, "exp": ANY}, named("pow")),
    Case("squared_difference", PAIR, lambda a, b: F.mse_loss(a, b, reduction="none")),
    Case("complex_abs", {"real": ANY, "imag": ANY}, named("hypot")),
    Case(
        "floor_div",
        {"a": integers(MATRIX, 999, -999, np.int32), "b": integers(MATRIX, 99, 1, np.int32)},
        named("floor_divide"),
    ),
    Case("where", {"condition": flags(MATRIX), **PAIR}, named("where")),
    *predicates(PAIR, equal="eq", not_equal="ne", less="lt", less_equal="le"),
    *predicates(PAIR, greater="gt", greater_equal="ge"),
    *predicates({"x": ANY}, is_finite="isfinite", is_inf="isinf", is_nan="isnan"),
    *predicates({"a": FLAGS, "b": FLAGS}, logical_and="bitwise_and", logical_or="bitwise_or"),
    *predicates({"x": FLAGS}, logical_not="bitwise_not"),
]
