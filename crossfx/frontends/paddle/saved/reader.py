"""Reads one of Paddle's `pir.Program`s into a `ProgramBlock`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import attrs
from paddle import pir
from paddle.jit.pir_translated_layer import PirTranslatedLayer

from crossfx.frontends.paddle.bridge import dtype_name
from crossfx.frontends.paddle.saved.program import Operation, ProgramBlock, Variable
from crossfx.ir import nest
from crossfx.ir.graph import Namespace

# What each of Paddle's values holds at one point of the program, by the key of its memory.
Bindings = dict[int, Variable | list[Variable] | None]

_DECLARATIONS = ("builtin.parameter", "pd_op.data", "builtin.shadow_output", "cf.yield")
# Which operand an in-place op overwrites, where that is not the first.
_OVERWRITTEN = {"pd_op.assign_out_": 1, "pd_op.where_": 1}
_DETACH = "pd_op.share_data_"
# These are in place only for their statistics, their random state or their name.
_PURE = ("pd_op.batch_norm_", "pd_op.sync_batch_norm_", "pd_op.rnn_", _DETACH)


def read_inputs(layer: PirTranslatedLayer, method: str) -> dict[str, Variable]:
    """By names that Python takes for parameters."""
    names, values = Namespace(), layer._get_program_holder(method).input_vars
    return {names.claim(value.name): _variable(value) for value in values}


def read_program(layer: PirTranslatedLayer, method: str) -> ProgramBlock:
    """The program behind a method of what `paddle.jit.load` returns. It shares the weights."""
    holder = layer._get_program_holder(method)
    inputs = {value.hash(): _variable(value, value.name) for value in holder.input_vars}
    weights, scratch = {}, []
    for value, renamed in zip(holder.persistable_vars, holder.persistable_names, strict=True):
        name = holder._suffix_varname_dict[renamed]
        weights[value.hash()] = variable = _variable(value, name)
        if value.persistable:
            variable.weight = getattr(layer, layer._persistable_var_name_dict[name])
        else:  # Scratch memory, such as the dropout state of an RNN.
            zeros = {"shape": value.shape, "value": 0, "dtype": value.dtype, "place": None}
            scratch.append(Operation("full", zeros, [variable]))
    block = holder.infer_program.global_block()
    program = _ProgramReader().program(block, inputs, weights, holder.output_vars)
    program.operations[:0] = scratch
    return program


@attrs.define
class _ProgramReader:
    """An in-place op gets a fresh result, to which later reads of that memory are pointed.

    `shared` maps the result of such an op to the memory that it overwrote, and a detached tensor
    to its source's.
    """

    shared: dict[int, int] = attrs.Factory(dict)
    positions: Iterator[int] = attrs.Factory(lambda: itertools.count(1))

    def program(
        self,
        block: pir.Block,
        inputs: dict[int, Variable],
        weights: dict[int, Variable],
        outputs: Sequence[pir.Value],
    ) -> ProgramBlock:
        self._note_shared_memory(block)
        external = inputs | weights
        bindings: Bindings = dict(external)
        written = self._overwritten([block], bindings)
        # The program works on a copy, which is written back last.
        bindings.update({key: _like(external[key]) for key in written})
        copies = [Operation("assign", {"x": external[key]}, [bindings[key]]) for key in written]
        operations = self._operations(block, bindings)
        stores = [
            Operation("write_back", {"x": bindings[key], "output": external[key]}, [])
            for key in written
        ]
        parameters = [variable for key, variable in inputs.items() if key not in weights]
        results = nest.leaves([bindings[self._memory(value)] for value in outputs], Variable)
        return ProgramBlock(parameters, [*copies, *operations, *stores], results)

    def _note_shared_memory(self, block: pir.Block) -> None:
        for op in block.ops:
            is_alias = op.name() == _DETACH
            memory = self._memory(op.operand_source(0)) if is_alias else self._target(op)
            if memory is not None:
                self.shared[op.result(0).hash()] = memory
            for inner in op.blocks() if op.num_regions() else ():
                self._note_shared_memory(inner)

    def _operations(self, block: pir.Block, bindings: Bindings) -> list[Operation]:
        read = (self._operation(op, bindings) for op in block.ops)
        return [operation for operation in read if operation is not None]

    def _block(
        self, block: pir.Block, bindings: Bindings, parameters: list[Variable], written: list[int]
    ) -> ProgramBlock:
        """The last results are the final values of the memory in `written`."""
        operations = self._operations(block, bindings)
        yields = [op for op in block.ops if op.name() == "cf.yield"]
        outputs = [self._memory(value) for op in yields for value in op.operands_source()]
        results = nest.leaves([bindings[key] for key in (*outputs, *written)], Variable)
        return ProgramBlock(parameters, operations, results)

    def _operation(self, op: pir.Operation, bindings: Bindings) -> Operation | None:
        """None for an op that only declares an input or output, or packs or unpacks a list."""
        position, name = next(self.positions), op.name()
        operands = [
            bindings[self._memory(value)] if value.initialized() else None
            for value in op.operands_source()
        ]
        if name in _DECLARATIONS or name == _DETACH:
            return None
        if name in ("builtin.combine", "builtin.split", "builtin.slice"):
            items = nest.leaves(operands, Variable)
            if name == "builtin.slice":
                items = [items[op.attrs()["index"]]]
            self._bind(op.results(), [items] if name == "builtin.combine" else items, bindings)
            return None
        struct_name = op.str_attr("struct_name") if op.has_attr("struct_name") else ""
        scope = tuple(filter(None, struct_name.split("/")))
        results = [_declared(value) for value in op.results()]
        operation = Operation(name.removeprefix("pd_op."), {}, [*results], scope, position, name)
        operation.arguments = _arguments(op, operands)
        if op.num_regions():
            self._read_blocks(op, operation, bindings)
        self._bind(op.results(), results, bindings)
        return operation

    def _read_blocks(self, op: pir.Operation, operation: Operation, bindings: Bindings) -> None:
        """What a block overwrites outside itself becomes a result, and in a loop is carried."""
        written = self._overwritten(list(op.blocks()), bindings)
        initial = nest.leaves([bindings[key] for key in written], Variable)
        is_loop = operation.name == "while"
        for block in op.blocks():
            parameters = [_variable(value) for value in block.args()]
            inner = dict(bindings)
            self._bind(block.args(), parameters, inner)
            if is_loop:
                carried = [_like(variable) for variable in initial]
                inner.update(zip(written, carried, strict=True))
                parameters += carried
            operation.blocks.append(self._block(block, inner, parameters, written))
        if is_loop:
            operation.arguments["carried"] = initial
        finals = [_like(variable) for variable in initial]
        operation.results += finals
        bindings.update(zip(written, finals, strict=True))

    def _overwritten(self, blocks: Sequence[pir.Block], outer: Bindings) -> list[int]:
        """The memory in `outer` that an op in these blocks writes to."""
        found: list[int | None] = []
        for op in (op for block in blocks for op in block.ops):
            nested = self._overwritten(list(op.blocks()), outer) if op.num_regions() else []
            found += [self._target(op), *nested]
        return [key for key in dict.fromkeys(found) if key is not None and key in outer]

    def _target(self, op: pir.Operation) -> int | None:
        name = op.name()
        if not name.endswith("_") or name in _PURE:
            return None
        return self._memory(op.operand_source(_OVERWRITTEN.get(name, 0)))

    def _memory(self, value: pir.Value) -> int:
        key: int = value.hash()
        return self.shared.get(key, key)

    def _bind(
        self,
        values: Sequence[pir.Value],
        held: Sequence[Variable | list[Variable] | None],
        bindings: Bindings,
    ) -> None:
        bindings.update(zip(map(self._memory, values), held, strict=True))


def _arguments(op: pir.Operation, operands: Sequence[object]) -> dict[str, object]:
    try:
        names, attributes = op.get_input_names(), op.attrs()
    except ValueError:  # Control flow, and any op from outside Paddle's own list.
        return {"operands": nest.leaves(operands, Variable)}
    named = dict(zip(names, operands, strict=True))
    return named | {name: attributes[name] for name in op.get_attr_names()}


def _declared(value: pir.Value) -> Variable | list[Variable] | None:
    if not value.initialized():
        return None
    if value.is_combine():
        parts = value.type().as_vec_type().as_list()
        return [Variable(tuple(part.shape), dtype_name(part.dtype)) for part in parts]
    return _variable(value)


def _variable(value: pir.Value, name: str = "") -> Variable:
    if not value.is_dense_tensor_type():
        return Variable()
    return Variable(tuple(value.shape), dtype_name(value.dtype), name)


def _like(variable: Variable) -> Variable:
    return Variable(variable.shape, variable.dtype)
