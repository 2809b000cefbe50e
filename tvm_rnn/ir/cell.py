"""What a pattern's match says about a recurrent cell, and about each node in it."""

from dataclasses import dataclass
from enum import Enum


class Part(Enum):
    """The values that a cell's equations name. None depends on a later one in the same step."""

    INPUT_GATE = "input_gate"
    FORGET_GATE = "forget_gate"
    UPDATE_GATE = "update_gate"
    RESET_GATE = "reset_gate"
    CANDIDATE = "candidate"
    OUTPUT_GATE = "output_gate"
    CELL_STATE = "cell_state"
    HIDDEN_STATE = "hidden_state"


class Matrix(Enum):
    INPUT = "input"
    RECURRENT = "recurrent"


@dataclass(frozen=True)
class Role:
    """The part that a node helps to compute. A product also says which matrix it applies."""

    part: Part
    matrix: Matrix | None = None
    #: Its result is the part itself.
    is_final: bool = False


@dataclass(frozen=True)
class Cell:
    #: Each has matrices of its own. A joined matrix has their rows in this order.
    gates: tuple[Part, ...]
    #: What a step hands to the next. The last is the cell's result.
    states: tuple[Part, ...]

    def state_read_by(self, role: Role) -> Part:
        """Which state a node's operand from outside the cell would be, if it is one."""
        return role.part if role.part in self.states else self.states[-1]
