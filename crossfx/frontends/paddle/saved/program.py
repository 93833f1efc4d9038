"""A saved program as plain records, in single-assignment form: no op writes to a variable."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import paddle

from crossfx.ir import nest


@attrs.define(eq=False)
class Variable:
    """A tensor, or an array of tensors, for which the file states no `shape`.

    A size that varies is -1. `literal` holds the elements, if the file spells them out.
    """

    shape: tuple[int, ...] | None = None
    dtype: str = ""
    name: str = ""
    weight: paddle.Tensor | None = None
    literal: list[float] | None = None

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape or ())}"


@attrs.define(eq=False)
class Operation:
    """One op, with its operands and attributes by name.

    Each of `results` is a Variable, a list of them, or None. `scope` names the layers that were
    running when the model was saved. `position` counts the ops of the file, and `saved_as` is the
    name there.
    """

    name: str
    arguments: dict[str, object]
    results: list[Variable | list[Variable] | None]
    scope: tuple[str, ...] = ()
    position: int = 0
    saved_as: str = ""
    blocks: list[ProgramBlock] = attrs.Factory(list)

    @property
    def reads(self) -> list[Variable]:
        """The operands, and what the blocks take from outside."""
        outer = [variable for block in self.blocks for variable in block.free_variables]
        return [*nest.leaves(self.arguments, Variable), *outer]

    @property
    def defines(self) -> list[Variable]:
        return nest.leaves(self.results, Variable)


@attrs.define(eq=False)
class ProgramBlock:
    """A whole program, an arm of an `if`, or the body of a `while` or of a layer."""

    parameters: list[Variable]
    operations: list[Operation]
    results: list[Variable]

    @property
    def free_variables(self) -> list[Variable]:
        """What the block uses and does not define, in order of first use."""
        own = {*self.parameters, *(v for op in self.operations for v in op.defines)}
        used = [*(v for op in self.operations for v in op.reads), *self.results]
        return [variable for variable in dict.fromkeys(used) if variable not in own]

    def walk(self) -> Iterator[ProgramBlock]:
        """This block and all that are nested in it."""
        yield self
        for operation in self.operations:
            for block in operation.blocks:
                yield from block.walk()
