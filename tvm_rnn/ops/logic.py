"""Comparisons, and the choice that they decide."""

import numpy as np

from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import kind_of
from tvm_rnn.ir.dtypes import BOOL, DType, Range
from tvm_rnn.ir.graph import Node
from tvm_rnn.ir.operator import IntegerForm
from tvm_rnn.ops.elementwise import Elementwise, Site


class Comparison(Elementwise):
    arity = 2
    integer_form = IntegerForm.COMPARISON

    def result_type(self, *operands: DType) -> DType:
        return BOOL

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range(0, 1)

    def emit(self, site: Site, *operands: Expr) -> Expr:
        dtype = site.node.inputs[0].dtype
        if dtype.is_wide:
            return self.in_wide(site.lanes, dtype, *operands).within(0, 1)
        return site.lanes.call(f"{self.name}_{kind_of(dtype)}", *operands).within(0, 1)


class Less(Comparison):
    name = "less"
    compute = np.less


class LessEqual(Comparison):
    name = "less_equal"
    compute = np.less_equal


class Equal(Comparison):
    name = "equal"
    compute = np.equal


class Select(Elementwise):
    """(condition, a, b): a where the condition holds, and b elsewhere."""

    name = "select"
    arity = 3
    compute = staticmethod(np.where)
    blends = True
    integer_form = IntegerForm.SELECTION

    def result_type(self, *operands: DType) -> DType:
        return operands[-1]

    def takes(self, *operands: DType) -> bool:
        return operands[0] is BOOL and operands[1] is operands[2]

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range.of(*operands[1], *operands[2])

    def emit(self, site: Site, *operands: Expr) -> Expr:
        (condition, a, b), dtype = operands, site.node.output.dtype
        if dtype.is_wide:
            return condition.choose(a, b).unbounded()
        y = site.lanes.call(f"select_{kind_of(dtype)}", condition, a, b)
        return y if dtype.is_float else y.within(min(a.low, b.low), max(a.high, b.high))


less, less_equal, equal, select = Less(), LessEqual(), Equal(), Select()
