"""Folds fixed scales into the weights before them."""

from __future__ import annotations

from convolt import graph
from convolt.graph import Program, Value
from convolt.graph.pointwise import Pointwise
from convolt.graph.products import Conv, MatMul


def fold_scales(program: Program) -> Program:
    """conv(x, w) · s = conv(x, w · s), where w and s are fixed: batch norm, in inference."""

    def fold(node: Value, inputs: tuple[Value, ...]) -> Value:
        if node.op == Pointwise("multiply"):
            product, scale = node.inputs
            if (
                (isinstance(product.op, Conv) or product.op == MatMul())
                and program.users[product] == 1
                and program.invariants.issuperset([product.inputs[1], scale])
                and scale.shape == product.shape[-1:]
            ):
                x, weights = inputs[0].inputs
                with graph.labelled(product.label):
                    return product.op(x, weights * inputs[1])
        return node.with_inputs(inputs)

    return program.rewritten(fold)
