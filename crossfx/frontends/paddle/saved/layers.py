"""A saved program as a tree of layers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Sequence

import numpy as np
import paddle
from paddle.jit.pir_translated_layer import PirTranslatedLayer, _run_dygraph

from crossfx.frontends.paddle import routing
from crossfx.frontends.paddle.saved import scopes
from crossfx.frontends.paddle.saved.program import ProgramBlock, Variable
from crossfx.frontends.paddle.saved.reader import read_inputs, read_program
from crossfx.frontends.paddle.saved.running import ProgramRunner
from crossfx.frontends.paddle.saved.simplify import simplify
from crossfx.frontends.paddle.trace import patches
from crossfx.ir import nest
from crossfx.ir.graph import Namespace

# What `paddle.jit.load` returns does not know its path.
_NO_FILE = "program"


class SavedLayer(paddle.nn.Layer):
    """One layer of the model that was saved. It holds the weights that it is the first to use."""

    def __init__(self, block: ProgramBlock, runner: ProgramRunner, placed: set[Variable]) -> None:
        super().__init__()
        self.training = False
        self._run = functools.partial(runner.run, block)
        self._adopt(block, runner, placed, Namespace(set(dir(self))))

    def forward(self, *inputs: object) -> object:
        return _one_or_list(self._run(inputs))

    def _adopt(
        self, block: ProgramBlock, runner: ProgramRunner, placed: set[Variable], names: Namespace
    ) -> None:
        for operation in block.operations:
            if operation.name == scopes.LAYER:
                kind = _layer_class(scopes.class_name(operation.scope[-1]))
                runner.layers[operation] = layer = kind(operation.blocks[0], runner, placed)
                self.add_sublayer(names.claim(operation.scope[-1]), layer)
                continue
            for variable in nest.leaves(operation.arguments, Variable):
                if variable.weight is not None and variable not in placed:
                    placed.add(variable)
                    name = names.claim(scopes.attribute_name(variable, operation))
                    is_buffer = scopes.is_buffer(variable, operation)
                    (self._buffers if is_buffer else self._parameters)[name] = variable.weight
            for inner in operation.blocks:
                self._adopt(inner, runner, placed, names)


@functools.cache
def _layer_class(name: str) -> type[SavedLayer]:
    """A class of the original's name, by which tables, ports and `intercept` know the layer."""
    return type(name, (SavedLayer,), {})


class SavedModel(SavedLayer):
    """A whole saved program, which Paddle's executor runs.

    Its layers run instead under a trace, and for gradients, of which inference gives none.
    """

    def __init__(
        self, loaded: PirTranslatedLayer, method: str = "forward", file: str = _NO_FILE
    ) -> None:
        program, runner = read_program(loaded, method), ProgramRunner(file)
        simplify(program)
        scopes.outline_layers(program)
        # Each new layer takes a number, which would otherwise shift the names of the user's.
        with paddle.utils.unique_name.guard():
            super().__init__(program, runner, set())
        self.inputs, self.runner = read_inputs(loaded, method), runner
        self._check_kernels = functools.partial(runner.check_kernels, program)
        self._execute = functools.partial(
            _run_dygraph,
            loaded,
            program_holder=loaded._get_program_holder(method),
            method_name=method,
        )

    def forward(self, *args: object, **kwargs: object) -> object:
        inputs = signature_of(self.inputs).bind(*args, **kwargs).args
        if routing.current() is None and not paddle.is_grad_enabled():
            return self._execute(inputs)
        self._check_kernels()
        return super().forward(*inputs)


def as_saved_model(model: object) -> SavedModel | None:
    """What stands for a layer from `paddle.jit.load` or one of its methods, and else None."""
    loaded = _loaded_method(model)
    if loaded and not (loaded[0]._forward_pre_hooks or loaded[0]._forward_post_hooks):
        return SavedModel(*loaded)
    return model if isinstance(model, SavedModel) else None


def saved_inputs(model: object) -> dict[str, Variable] | None:
    """The inputs that a saved program declares, and None for any other model."""
    if loaded := _loaded_method(model):
        return read_inputs(*loaded)
    return model.inputs if isinstance(model, SavedModel) else None


def signature_of(names: Iterable[str]) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])


def _loaded_method(model: object) -> tuple[PirTranslatedLayer, str] | None:
    owner = getattr(model, "__self__", model)
    is_loaded = isinstance(owner, PirTranslatedLayer)
    return (owner, getattr(model, "__name__", "forward")) if is_loaded else None


def _run_inside_a_model(
    loaded: PirTranslatedLayer, inputs: Sequence[object], holder: object, method: str
) -> object:
    """The user's model holds `loaded` and not a tree of ours, so its ops all lie in that layer."""
    with routing.handled_by(None):
        program = read_program(loaded, method)
    simplify(program)
    runner = ProgramRunner(_NO_FILE, specialises_all=True)
    runner.check_kernels(program)
    tensors = [paddle.to_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs]
    results = runner.run(program, tensors)
    runner.warn_about_mismatch()
    return _one_or_list(results)


patches.SUBSTITUTES[_run_dygraph] = _run_inside_a_model


def _one_or_list(results: list[object]) -> object:
    return results[0] if len(results) == 1 else results
