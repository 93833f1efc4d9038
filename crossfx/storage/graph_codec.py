"""A canonical graph as JSON. Decoding builds it anew, so every shape rule checks what was read."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import attrs

from crossfx.errors import FileFormatError
from crossfx.ir import dims, nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph, Opaque, Signature, Weight, sizes_bound_by
from crossfx.ir.canonical.op import OPS, Body, HigherOrder, Op
from crossfx.ir.nest import Keywords
from crossfx.ir.node import Node
from crossfx.ir.source import Frame, Origin, Source
from crossfx.ir.specs import Spec, TensorSpec
from crossfx.storage import opset
from crossfx.storage.values import Codec, decode_convention, encode_convention


def encode_graph(graph: CanonicalGraph) -> dict[str, Any]:
    """Everything but the data of the weights."""
    origins: dict[Origin, int] = {}

    def encode_other(value: object) -> Any:
        if isinstance(value, Node):
            return {"node": value.name}
        return {"graph": encode_nodes(value)} if isinstance(value, CanonicalGraph) else None

    def encode_nodes(graph: CanonicalGraph) -> list[Any]:
        return [
            {
                "name": node.name,
                **_encode_target(node),
                "args": encode(list(node.args)),
                "kwargs": {name: encode(value) for name, value in node.kwargs.items()},
                "spec": encode(node.spec),
                "origins": [origins.setdefault(origin, len(origins)) for origin in node.origins],
            }
            for node in graph.nodes
        ]

    encode = Codec(encode_other).encode
    nodes = encode_nodes(graph)
    return {
        "opset": opset.current_version(),
        "framework": graph.framework,
        "examples": graph.shapes.examples,
        "guards": encode(dict(graph.shapes.guards)),
        "arguments": encode(dict(graph.signature.arguments)),
        "positional": graph.signature.positional,
        "convention": encode_convention(graph.signature.convention),
        "layouts": graph.layouts,
        "weights": {
            name: [weight.role, weight.trainable, encode(weight.spec)]
            for name, weight in graph.weights.items()
        },
        "origins": [_encode_origin(origin) for origin in origins],
        "scopes": [_encode_scope(origin) for origin in origins],
        "nodes": nodes,
        "results": encode(graph.results),
    }


def decode_graph(document: opset.Document, arrays: Mapping[str, Any]) -> CanonicalGraph:
    """The inverse of `encode_graph`. A weight that `arrays` lacks has no data."""
    opset.upgrade(document)
    plain = Codec().decode
    examples = {_typed(name, str): _typed(n, int) for name, n in document["examples"].items()}
    guards = {
        _typed(guard, dims.Condition): _typed(place, str)
        for guard, place in plain(document["guards"]).items()
    }
    decoder = _Decoder(
        {name: _decode_weight(name, plain(w), arrays) for name, w in document["weights"].items()},
        _with_scopes([_decode_origin(*o) for o in document["origins"]], document.get("scopes")),
    )
    framework = _typed(document["framework"], str)
    with Builder(dims.ShapeEnv(examples, guards), framework=framework) as builder:
        values: dict[str, Any] = {}
        result, kwargs = decoder.add_nodes(document["nodes"], values)
        decode = Codec(decoders={"node": values.__getitem__}).decode
        arguments = builder.nodes_of(_typed(decode(document["arguments"]), dict))
        convention = decode_convention(document.get("convention"))
        positional = _typed(document["positional"], int)
        builder.graph.signature = Signature(arguments, positional, convention)
        builder.graph.layouts = {name: tuple(axes) for name, axes in document["layouts"].items()}
        for name, value in decode(document["results"]).items():
            builder.record(_typed(name, str), value)
        writes = [(values[name], value) for name, value in kwargs.get("writes", {}).items()]
        graph = builder.finish(result, writes)
    _check_interface(graph)
    return graph


@attrs.frozen
class _Decoder:
    weights: Mapping[str, Weight]
    origins: list[Origin]

    def add_nodes(
        self, nodes: list[Any], values: dict[str, Any], operands: list[Value] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Add `nodes` to the ambient Builder, and return the output's result and kwargs."""
        builder = Builder.current()
        decode = Codec(decoders={"node": values.__getitem__, "graph": self._body}).decode
        for entry in nodes:
            args, spec = decode(entry["args"]), Codec().decode(entry["spec"])
            kwargs = {name: decode(value) for name, value in entry["kwargs"].items()}
            if entry["op"] == "output":
                return args[0], kwargs
            with builder.at(*(self.origins[index] for index in entry["origins"])):
                if entry["op"] != "placeholder":
                    value = self._add_call(entry, args, kwargs, spec)
                elif operands is None:
                    value = builder.input(_typed(entry["name"], str), _typed(spec, TensorSpec))
                else:
                    value = operands.pop(0)
            if nest.map_leaves(lambda leaf: leaf.spec, value, Value) != spec:
                raise ValueError(f"{entry['name']} does not have the shape that its op gives")
            values[entry["name"]] = value
        raise ValueError("the graph has no output")

    def _body(self, nodes: list[Any]) -> Body[Value]:
        return lambda *operands: self.add_nodes(nodes, {}, list(operands))[0]

    def _add_call(self, entry: Any, args: list[Any], kwargs: Keywords, spec: Spec) -> Any:
        builder, op = Builder.current(), entry["op"]
        if op == "get_attr":
            return builder.weight(self.weights[entry["target"]])
        if op == "getitem":
            return nest.item(*args)
        if op == "intercepted":
            names = (_typed(name, str) for name in entry["target"][1:])
            is_checked = _typed(entry.get("checked", False), bool)
            target = Opaque((_typed(entry["target"][0], str), *names), is_checked=is_checked)
            return builder.emit(target, args, kwargs, spec)
        if op not in OPS:
            raise FileFormatError(
                f"the graph uses the op {op!r}, which is unknown. Upgrade crossfx."
            )
        known = OPS[op]
        return (known.trace if isinstance(known, HigherOrder) else known)(*args, **kwargs)


def _encode_target(node: Node) -> dict[str, Any]:
    if node.op == "get_attr":
        return {"op": node.op, "target": node.target}
    if isinstance(node.target, Opaque):
        return {
            "op": "intercepted",
            "target": [*node.target.names],
            "checked": node.target.is_checked,
        }
    if isinstance(node.target, Op):
        return {"op": node.target.name}
    return {"op": "getitem" if node.target is operator.getitem else node.op}


def _encode_origin(origin: Origin) -> list[Any]:
    source = origin.source
    place = [source.file, source.line, source.text] if source else []
    return [origin.node, origin.module_path, origin.label, *place]


def _decode_origin(node: object, module_path: object, label: object, *place: object) -> Origin:
    source = None
    if place:
        file, line, text = place
        source = Source(_typed(file, str), _typed(line, int), _typed(text, str))
    return Origin(_typed(node, str), _typed(module_path, str), source, _typed(label, str))


def _encode_scope(origin: Origin) -> list[object]:
    return [origin.grad_enabled, *([frame.path, frame.kind, frame.call] for frame in origin.scope)]


def _with_scopes(origins: list[Origin], scopes: list[Any] | None) -> list[Origin]:
    """The first release wrote no scopes."""
    if scopes is None:
        return origins
    return [
        attrs.evolve(
            origin,
            grad_enabled=_typed(grad_enabled, bool),
            scope=tuple(
                Frame(_typed(path, str), _typed(kind, str), _typed(call, int))
                for path, kind, call in frames
            ),
        )
        for origin, (grad_enabled, *frames) in zip(origins, scopes, strict=True)
    ]


def _decode_weight(name: str, facts: Any, arrays: Mapping[str, Any]) -> Weight:
    role, trainable, spec = facts
    array = arrays.get(name)
    if role not in ("parameter", "buffer", "constant") or not _typed(spec, TensorSpec).is_static:
        raise ValueError(f"the weight {name} is malformed")
    if array is not None and TensorSpec(array.shape, array.dtype) != spec:
        raise ValueError(f"the data of {name} is not {spec}")
    return Weight(name, spec, role, None if array is None else lambda: array, bool(trainable))


def _check_interface(graph: CanonicalGraph) -> None:
    """What no shape rule looks at: the signature, the writes, and where symbols come from."""
    if nest.leaves(dict(graph.signature.arguments), Node) != graph.inputs:
        raise ValueError("the arguments are not the graph's inputs")
    inputs = {node.name: node.tensor_spec for node in graph.inputs}
    if any(inputs[name].dtype != node.tensor_spec.dtype for name, node in graph.writes.items()):
        raise ValueError("a write does not fit its input")
    if any(sorted(axes) != list(range(inputs[n].ndim)) for n, axes in graph.layouts.items()):
        raise ValueError("a layout does not fit its input")
    bound = {dims.symbol_name(size) for spec in inputs.values() for size in spec.shape}
    bound = bound.union(*map(sizes_bound_by, graph.walk()))
    specs = [spec for node in graph.walk() for spec in nest.leaves(node.spec, TensorSpec)]
    sizes = [size for spec in specs for size in spec.shape]
    sizes += [size for node in graph.walk() for size in nest.leaves(node.arguments, dims.SymDim)]
    sizes += [side for guard in graph.shapes.guards for side in (guard.left, guard.right)]
    if any(dims.symbols_of(size) - bound for size in sizes):
        raise ValueError("a size does not follow from the inputs")


def _typed(value: object, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{value!r} is not a {kind.__name__}")
    return value
