"""Writes a PrimFunc statement by statement."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tvm import tirx

from crossfx.backends.relax.cpu.kernels.template import Access, Axis, Bound, Extent, Size

Expr: TypeAlias = Any
Buffer: TypeAlias = Any

# A boolean is 0 or 1: a byte in a tensor, and in a register of this type, which no tensor has.
TRUTH = "uint32"
_STORED_TRUTH = "uint8"
# Of float32 elements.
CACHE_LINE = 16


def index(value: Expr | int) -> Expr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def ceil_divide(a: Expr, b: Expr | int) -> Expr:
    return tirx.truncdiv(a + (b - 1), index(b))


def lanes_of(value: Expr) -> int:
    return value.ty.dtype.lanes


def element_type(value: Expr) -> str:
    return str(value.ty.dtype).partition("x")[0]


def vector_type(dtype: str, lanes: int) -> str:
    return f"{dtype}x{lanes}" if lanes > 1 else dtype


def vector_at(start: Expr | int, lanes: int, stride: Expr | int = 1) -> Expr:
    return tirx.Ramp(index(start), index(stride), lanes) if lanes > 1 else index(start)


def splat(value: Expr, lanes: int) -> Expr:
    return value if lanes_of(value) == lanes else tirx.Broadcast(value, lanes)


def number(value: float, like: Expr) -> Expr:
    return splat(tirx.const(value, element_type(like)), lanes_of(like))


def magnitude(value: Expr) -> Expr:
    return tirx.call_intrin(value.ty, "tirx.fabs", value)


def cast(value: Expr, dtype: str) -> Expr:
    is_same = element_type(value) == dtype
    return value if is_same else tirx.Cast(vector_type(dtype, lanes_of(value)), value)


class KernelWriter:
    """The body of a kernel whose parameters are flat tensors, integer sizes and the results."""

    def __init__(self, dtypes: Sequence[str], size_count: int, result_count: int) -> None:
        self._result_count = result_count
        self._parameters = [_buffer(tirx.Var("length", "int64"), dtype) for dtype in dtypes]
        self._prologue: list[tirx.Stmt] = []
        self.tensors = [
            self._as_bytes(tensor) if dtype == "bool" else tensor
            for tensor, dtype in zip(self._parameters, dtypes, strict=True)
        ]
        self._truths = [t for t, dtype in zip(self.tensors, dtypes, strict=True) if dtype == "bool"]
        self._sizes = [tirx.Var(f"size{i}", "int64") for i in range(size_count)]
        self._blocks: list[list[tirx.Stmt]] = [self._prologue]
        # Where scratch arrays are declared: at the top of the function, or of a parallel task.
        self._frame = self._prologue

    def finish(self) -> tirx.PrimFunc:
        count, tensors = self._result_count, self._parameters
        parameters = [*tensors[:-count], *self._sizes, *tensors[-count:]]
        return tirx.PrimFunc(parameters, self._close_block())

    def add_temporary(self, length: Expr, dtype: str) -> None:
        """One more of `tensors`, which lasts for this call."""
        self.tensors.append(self.workspace(length, _STORED_TRUTH if dtype == "bool" else dtype))
        self._truths += self.tensors[-1:] * (dtype == "bool")

    @contextlib.contextmanager
    def with_arguments(self, tensors: Sequence[int], sizes: Sequence[Extent]) -> Iterator[None]:
        """For writing another kernel inline, whose arguments are some of this one's."""
        own = self.tensors, self._sizes
        self.tensors, self._sizes = [self.tensors[i] for i in tensors], [*map(self.size, sizes)]
        yield
        self.tensors, self._sizes = own

    def size(self, extent: Extent) -> Expr:
        if not isinstance(extent, Size):
            return index(extent)
        size = self._sizes[extent.position]
        return tirx.Max(size, index(1)) if extent.positive and isinstance(size, tirx.Var) else size

    def count(self, axes: Sequence[Axis]) -> Expr:
        """The number of points in a loop nest."""
        total = index(1)
        for axis in axes:
            total = total * self.size(axis.extent)
        return self.let(total)

    def let(self, value: Expr) -> Expr:
        """A name for `value`, which is computed here and once.

        It passes through memory, at no cost after LLVM. TVM's analyser would otherwise substitute
        each name's definition into the next, and take seconds over one kernel.
        """
        if isinstance(value, tirx.Var | tirx.IntImm | tirx.FloatImm):
            return value
        name = tirx.Var("v", value.ty)
        slot = self.scratch(1, str(value.ty.dtype))
        self._blocks[-1] += [tirx.BufferStore(slot, value, [0]), tirx.Bind(name, slot[0])]
        return name

    def divmod(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        quotient = self.let(tirx.truncdiv(a, b))
        return quotient, self.let(a - quotient * b)

    def load(self, buffer: Buffer, at: Expr | int, lanes: int = 1) -> Expr:
        value = buffer[vector_at(at, lanes)]
        return cast(value, TRUTH) if any(map(buffer.same_as, self._truths)) else value

    def store(self, buffer: Buffer, at: Expr | int, value: Expr) -> None:
        """A vector stored at a single position goes to the elements from there on."""
        at, slot = index(at), buffer.ty.dtype.dtype
        if lanes_of(at) * slot.lanes < lanes_of(value):
            at = vector_at(at, lanes_of(value))
        if element_type(value) == TRUTH:
            value = cast(value, str(slot))
        self._blocks[-1].append(tirx.BufferStore(buffer, value, [at]))

    def prefetch(self, buffer: Buffer, at: Expr) -> None:
        """Ask for a cache line. This never faults, so `at` may lie outside the buffer."""
        for_reading, into_every_level, of_data = 0, 3, 1
        address = tirx.address_of(buffer[at])
        hint = tirx.call_llvm_intrin(
            "void", "llvm.prefetch", address, for_reading, into_every_level, of_data
        )
        self._blocks[-1].append(tirx.Evaluate(hint))

    def scratch(self, length: int, dtype: str) -> Buffer:
        """An array on the stack. LLVM keeps it in registers if every index is a constant."""
        buffer = _buffer(length, dtype, scope="local")
        self._frame.insert(0, tirx.AllocBuffer(buffer, {"disable_lower_builtin": index(1)}))
        return buffer

    def spill(self, value: Expr) -> Buffer:
        """A scratch array that holds `value`, to be changed or to be read lane by lane."""
        buffer = self.scratch(lanes_of(value), element_type(value))
        self.store(buffer, 0, value)
        return buffer

    def fold_lanes(self, vector: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """The lanes of `vector` as one scalar, combined half against half."""
        while half := lanes_of(vector) // 2:
            spilled = self.spill(vector)
            vector = self.let(combine(*(self.let(self.load(spilled, i, half)) for i in (0, half))))
        return vector

    def workspace(self, length: Expr, dtype: str) -> Buffer:
        """An array of any length, from the running thread's pool."""
        buffer = _buffer(length, dtype)
        self._blocks[-1].append(tirx.AllocBuffer(buffer))
        return buffer

    @contextlib.contextmanager
    def loop(self, extent: Expr | int, kind: int = tirx.ForKind.SERIAL) -> Iterator[Expr]:
        if isinstance(extent, int | tirx.IntImm) and int(extent) == 1:
            yield index(0)
            return
        step = tirx.Var("i", "int64")
        self._blocks.append([])
        yield step
        body = self._close_block()
        self._blocks[-1].append(tirx.For(step, index(0), index(extent), kind, body))

    @contextlib.contextmanager
    def vectors(self, length: Expr, lanes: int) -> Iterator[Expr]:
        """A loop over where each vector starts. The last overlaps the one before.

        One longer vector would not do: LLVM makes slow code of a length that is no power of two.
        """
        with self.loop(ceil_divide(length, lanes)) as vector:
            yield self.let(tirx.min(vector * lanes, length - lanes))

    @contextlib.contextmanager
    def tasks(self, count: Expr, parallel: bool) -> Iterator[Expr]:
        """The outermost loop. Each thread takes one run of its steps."""
        with self.loop(count, tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL) as task:
            self._frame = self._blocks[-1]
            yield task
        self._frame = self._prologue

    @contextlib.contextmanager
    def when(self, *conditions: Expr) -> Iterator[None]:
        if not conditions:
            yield
            return
        self._blocks.append([])
        yield
        body = self._close_block()
        self._blocks[-1].append(tirx.IfThenElse(tirx.all(*conditions), body, None))

    @contextlib.contextmanager
    def while_(self, condition: Expr) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = self._close_block()
        self._blocks[-1].append(tirx.While(condition, body))

    def _as_bytes(self, tensor: Buffer) -> Buffer:
        alias = _buffer(tensor.ty.shape[0], _STORED_TRUTH)
        self._prologue.append(tirx.DeclBuffer(alias, data=tensor.data))
        return alias

    def _close_block(self) -> tirx.Stmt:
        block = self._blocks.pop()
        return block[0] if len(block) == 1 else tirx.SeqStmt(block)


class Cursor:
    """Where each access of a kernel stands at one point of its loops."""

    def __init__(
        self, code: KernelWriter, accesses: Sequence[Access], offsets: Sequence[Expr]
    ) -> None:
        self.code = code
        self.accesses = accesses
        self.offsets = offsets

    @classmethod
    def start(cls, code: KernelWriter, accesses: Sequence[Access]) -> Cursor:
        return cls(code, accesses, [code.size(access.offset) for access in accesses])

    def moved(self, axis: Axis, steps: Expr | int) -> Cursor:
        offsets = [
            offset if stride == 0 else offset + index(steps) * self.code.size(stride)
            for offset, stride in zip(self.offsets, axis.strides, strict=True)
        ]
        return Cursor(self.code, self.accesses, offsets)

    def moved_to(self, axes: Sequence[Axis], point: Expr) -> Cursor:
        """The cursor at a point of a loop nest, counted in row-major order."""
        cursor = self
        for axis in reversed(axes[1:]):
            point, steps = self.code.divmod(point, self.code.size(axis.extent))
            cursor = cursor.moved(axis, steps)
        return cursor.moved(axes[0], point) if axes else cursor

    @contextlib.contextmanager
    def sweep(self, axes: Sequence[Axis]) -> Iterator[Cursor]:
        """Open a loop for each axis."""
        with contextlib.ExitStack() as loops:
            cursor = self
            for axis in axes:
                steps = loops.enter_context(self.code.loop(self.code.size(axis.extent)))
                cursor = cursor.moved(axis, steps)
            yield cursor

    def within(self, bound: Bound, ahead: int = 0) -> Expr:
        # As unsigned numbers, negative positions are too large: one comparison tests both ends.
        position = self.offsets[bound.access] + ahead
        return tirx.Cast("uint64", position) < tirx.Cast("uint64", self.code.size(bound.extent))

    def tensor(self, access: int) -> Buffer:
        position = self.accesses[access].tensor
        return None if position is None else self.code.tensors[position]

    def position(self, access: int, axis: Axis, lanes: int) -> Expr:
        """The offsets of `lanes` steps along `axis`, or the one offset that they share."""
        stride = axis.strides[access]
        return vector_at(self.offsets[access], lanes if stride != 0 else 1, self.code.size(stride))

    def read(self, access: int, axis: Axis, lanes: int, ahead: Expr = None) -> Expr:
        tensor, at = self.tensor(access), self.position(access, axis, lanes)
        if ahead is not None and lanes_of(ahead) > 1:
            at = splat(at, lanes) + ahead
        elif ahead is not None:
            shifted = [offset + ahead for offset in self.offsets]
            at = Cursor(self.code, self.accesses, shifted).position(access, axis, lanes)
        return at if tensor is None else self.code.load(tensor, at)


def _buffer(length: Expr | int, dtype: str, scope: str = "") -> Buffer:
    return tirx.decl_buffer((length,), dtype, "buffer", scope=scope, layout=None)
