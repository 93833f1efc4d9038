"""Gives an ATen call's results their canonical values: by a rule, a fallback or a refusal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from crossfx.errors import RANDOM_REMEDY, CrossfxError, ShapeError, Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.common.opaque.shapes import Shapes, Sizes, shapes_at_any_size
from crossfx.frontends.common.rules import Rule
from crossfx.frontends.torch.fake import binding, layout, numbers, variants
from crossfx.frontends.torch.fake.factory import FakeTensorFactory
from crossfx.frontends.torch.fake.layout import Layout, Result
from crossfx.frontends.torch.fake.tensor import Fake, canonical_spec, example_of, sizes_in
from crossfx.frontends.torch.internals import OpOverload
from crossfx.frontends.torch.rules.table import rule_for
from crossfx.ir import dims, nest
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.dims import Shape
from crossfx.ir.nest import Arguments, Function, Keywords
from crossfx.ir.specs import TensorSpec


class CallCanonicalizer:
    """`running` is the stack of ATen calls, and `expand` calls a function on fake tensors."""

    def __init__(
        self, factory: FakeTensorFactory, running: Sequence[Any], expand: Function
    ) -> None:
        self.factory, self._running, self._expand = factory, running, expand

    def cells(
        self,
        op: OpOverload,
        args: Arguments,
        kwargs: Keywords,
        results: list[Result],
        cause: Unsupported | None,
    ) -> list[Cell]:
        cells: list[Any] = [None] * len(results)
        refusal: Unsupported | ShapeError = cause or Unsupported("only its first result lowers")
        try:
            if cause is None:
                cells = _verified(self._by_rule_or_fallback(op, args, kwargs, results), results)
        except (Unsupported, ShapeError) as error:
            refusal = error
        if results and all(cell is not None for cell in cells):
            return cells
        # A view matters even if nothing reads it, since it may be written to.
        if not results or any(result.aliases_first_argument for result in results):
            self.stand_in(op, refusal, None, args)
        specs = self._specs(op, args, kwargs, results)
        return [
            cell or Cell(self.stand_in(op, refusal, spec, (args, kwargs)))
            for cell, spec in zip(cells, specs, strict=True)
        ]

    def without_layouts(
        self, op: OpOverload, rule: Rule, args: Arguments, kwargs: Keywords
    ) -> tuple[Any, list[Cell | None]]:
        """What a call returns and its cells, from its rule alone. The results are contiguous."""
        guess = Result(Layout.contiguous((), _result_dtype(op, args, kwargs)), op.is_view)
        cells = binding.apply_rule(op, rule, binding.bind(op, args, kwargs), [guess])
        results = tuple(Result(Layout.dense(cell.initial.spec), op.is_view) for cell in cells)
        return results if len(op._schema.returns) > 1 else results[0], cells

    def _by_rule_or_fallback(
        self, op: OpOverload, args: Arguments, kwargs: Keywords, results: list[Result]
    ) -> Any:
        if rule := rule_for(op):
            return binding.apply_rule(op, rule, binding.bind(op, args, kwargs), results)
        fallback = variants.fallback_for(op)
        is_circular = op in self._running[:-1]
        if not fallback or is_circular or variants.written_arguments(op):
            is_random = torch.Tag.nondeterministic_seeded in op.tags
            raise Unsupported("it is random", RANDOM_REMEDY) if is_random else Unsupported()
        try:
            parts = self._expand(fallback, args, kwargs)
        except CrossfxError:
            raise
        except Exception as error:
            raise Unsupported(f"Torch cannot decompose this call ({error})") from error
        fakes = nest.leaves(list(parts) if isinstance(parts, tuple) else parts, torch.Tensor)
        if not any(result.aliases_first_argument for result in results):
            return [Cell(self.factory.adopt(fake).cell.read()) for fake in fakes]
        if any(fake.storage is not args[0].storage for fake in fakes):
            raise Unsupported("its view cannot be followed")
        return [fake.cell for fake in fakes]

    def _specs(
        self, op: OpOverload, args: Arguments, kwargs: Keywords, results: list[Result]
    ) -> list[TensorSpec]:
        """The specs of results that no rule gave."""

        def at_ambient_sizes(leaf: object) -> Any:
            return Layout.dense(leaf.spec) if isinstance(leaf, Fake) else example_of(leaf)

        def infer(sizes: Sizes) -> Shapes:
            with dims.ShapeEnv(dims.ShapeEnv.current().examples | dict(sizes)).activate():
                described = layout.infer(op, args, kwargs, at_ambient_sizes)
            return [result.layout.shape for result in nest.leaves(described, Result)]

        given = nest.map_leaves(lambda fake: fake.spec, (args, kwargs), Fake)
        shapes: Sequence[Shape] = [result.layout.shape for result in results]
        if sizes_in((args, kwargs)):
            shapes = shapes_at_any_size(nest.map_leaves(numbers.from_symint, given), infer)
        return [
            canonical_spec(shape, result.layout.dtype)
            for shape, result in zip(shapes, results, strict=True)
        ]

    def stand_in(
        self, op: OpOverload, cause: Any, spec: TensorSpec | None, operands: object
    ) -> Any:
        """Refuse the op that the model called, of which `op` may be only a part."""
        called = (self._running[0] if self._running else op).overloadpacket
        if called is not op.overloadpacket and isinstance(cause, Unsupported) and not cause.reason:
            cause = Unsupported(f"it needs {op.overloadpacket}")
        values = [fake.cell.read() for fake in nest.leaves(operands, Fake)]
        return Builder.current().refuse(str(called), cause, spec, values)


def _result_dtype(op: OpOverload, args: Arguments, kwargs: Keywords) -> torch.dtype:
    """What the meta kernel gives where every size is 1, or else the first operand's dtype."""

    def shrunk(leaf: object) -> Any:
        if isinstance(leaf, Fake):
            return Layout.contiguous((1,) * len(leaf.dims), leaf.example.dtype)
        return 1 if isinstance(leaf, torch.SymInt) else example_of(leaf)

    try:
        return nest.leaves(layout.infer(op, args, kwargs, shrunk), Result)[0].layout.dtype
    except Exception:  # A kernel that needs data fails in a way of its own.
        dtypes = [fake.example.dtype for fake in nest.leaves(args, Fake)]
        return kwargs.get("dtype") or next(iter(dtypes), torch.get_default_dtype())


def _verified(cells: list[Cell | None], results: list[Result]) -> list[Cell | None]:
    """`cells`, provided that they are what Torch says the call returns."""
    if len(cells) != len(results):
        raise Unsupported(f"it would give {len(cells)} results instead of {len(results)}")
    for cell, result in zip(cells, results, strict=True):
        if cell is not None and not any(map(dims.is_data_dependent, cell.initial.shape)):
            ours = TensorSpec(map(scalars.example, cell.initial.shape), cell.initial.dtype)
            theirs = canonical_spec(result.layout.shape, result.layout.dtype)
            if ours != theirs:
                raise Unsupported(f"it would give {ours} where Torch gives {theirs}")
    return cells
