"""The function that one call would be, were it the only call of its module."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from crossfx.ir.dims import Shape
from crossfx.porting.structure import lists
from crossfx.porting.structure.loops import Roller
from crossfx.porting.structure.modules import Module, Reference
from crossfx.porting.structure.outlining import Item, ModuleCall, Nested
from crossfx.porting.structure.sizes import read_sizes
from crossfx.porting.syntax.terms import (
    DEVICE,
    NONE,
    Function,
    Member,
    Statement,
    Term,
    Tree,
    Var,
    VaryingSize,
    expr,
    item,
    leaves,
    map_values,
    reads,
    substitute,
    substitute_in,
    term,
    writes,
)

# Numbered members are taken for a list while loops are looked for.
_CHILDREN = expr("list({}.children())", Member(""))


@attrs.define(eq=False)
class Draft:
    """`arguments` are what the caller passes, and `results` the variables that it assigns.

    `is_chain` says that the call only runs its module's children one after another.
    """

    call: ModuleCall
    function: Function
    arguments: list[Term]
    results: list[Var]
    is_chain: bool = False


def draft(call: ModuleCall, references: Mapping[Var, Reference]) -> Draft:
    body = _own_statements(call, references)
    free = sorted(_free_variables(body), key=lambda var: (var in references, _is_auxiliary(var)))
    parameters = list(dict.fromkeys([*(var for var in call.parameters if var in free), *free]))
    tensors = [var for var in parameters if var.spec]
    body, sizes = read_sizes(body, [(var, var.shape) for var in tensors])
    body = _with_device(body, tensors)
    is_chain = _is_chain(call, body, parameters) and not sizes
    outputs = [substitute(var, call.renamed) for var in call.outputs]
    body = _rolled(call, body, [var for output in outputs for var in leaves(output, Var)])
    outputs = [substitute(output, call.renamed) for output in outputs]
    results = list(dict.fromkeys(var for output in outputs for var in leaves(output, Var)))
    results = _main_first(results)
    returned = results[0] if len(results) == 1 else term(tuple(results))
    body += [Statement(returned, keyword="return")] if results else []
    parameters += [*sizes, *([DEVICE] if DEVICE in reads(body) else [])]
    arguments: list[Term] = [VaryingSize(sizes[var]) if var in sizes else var for var in parameters]
    function = Function("forward", parameters, body, names=call.parameters)
    return Draft(call, function, arguments, results, is_chain)


def _is_auxiliary(var: Var) -> bool:
    """Masks go behind the tensors that they mask."""
    return var.spec is not None and var.dtype == "bool"


def _main_first(results: list[Var]) -> list[Var]:
    """What was made last is the result proper, if the others are of another kind, as a cache is."""
    ranks = [var.ndim if var.spec else None for var in results]
    is_apart = len(results) > 1 and ranks[-1] is not None and ranks[-1] not in ranks[:-1]
    return [results[-1], *results[:-1]] if is_apart else results


def is_a_chain(call: ModuleCall, references: Mapping[Var, Reference]) -> bool:
    body = _own_statements(call, references)
    return _is_chain(call, body, _free_variables(body))


def root_body(
    call: ModuleCall,
    references: Mapping[Var, Reference],
    inputs: Sequence[tuple[Term, Shape]],
) -> list[Statement]:
    """The root's statements end in its return, and every size follows from `inputs`."""
    body, sizes = read_sizes(_own_statements(call, references), inputs)
    assert not sizes, f"{[*sizes.values()]} do not follow from the inputs"
    body = substitute_in(_with_device(body, [value for value, _ in inputs]), {DEVICE: NONE})
    return _rolled(call, body, [])


def _own_statements(call: ModuleCall, references: Mapping[Var, Reference]) -> list[Statement]:
    """With the calls that it makes in place, and with ``self.name`` for what its module holds."""
    for callee in call.calls():
        call.renamed |= callee.renamed
        call.lengths |= {var: n for var, n in callee.lengths.items() if isinstance(var, Var)}
    body = substitute_in(_statements(call.items), call.renamed)
    homes = {var: references[var] for var in reads(body) if var in references}
    members = {
        var: home.read(call.owner.access(home.module))
        for var, home in homes.items()
        if call.owner.contains(home.module)
    }
    for module in {
        holder for home in homes.values() for holder in _holders(call.owner, home.module)
    }:
        # Paddle cannot slice a list of parameters.
        if module.is_list and all(it.storage == "module" for it in module.children.values()):
            call.lengths[call.owner.access(module)] = module.length
    return substitute_in(body, members)


def _holders(owner: Module, module: Module) -> Iterator[Module]:
    while module.parent is not None and owner.contains(module.parent):
        module = module.parent
        yield module


def _statements(items: Iterable[Item]) -> Iterator[Statement]:
    for entry in items:
        if isinstance(entry, Nested):
            yield attrs.evolve(entry.header, body=tuple(_statements(entry.items)))
        elif isinstance(entry, Statement):
            yield entry
        elif entry.statement is not None:
            yield entry.statement


def _free_variables(body: Sequence[Statement]) -> list[Var]:
    bound = {DEVICE, *writes(body)}
    return [var for var in dict.fromkeys(reads(body)) if var not in bound]


def _with_device(body: list[Statement], tensors: Sequence[Term]) -> list[Statement]:
    if DEVICE not in reads(body) or not tensors:
        return body
    device = Var("device")
    found = Statement(expr("{}.device", tensors[0]), (device,))
    return [found, *substitute_in(body, {DEVICE: device})]


def _rolled(call: ModuleCall, body: Sequence[Statement], outputs: Sequence[Var]) -> list[Statement]:
    names = [child.name for child in call.owner.children.values()] if call.owner.series else []
    places: dict[Term, Term] = {Member(name): item(_CHILDREN, at) for at, name in enumerate(names)}
    call.lengths[_CHILDREN] = len(names)
    body = [map_values(functools.partial(_replaced, places), statement) for statement in body]
    body = Roller(call.lengths, call.renamed).roll(body, outputs)
    back = {place: member for member, place in places.items()}
    body = [map_values(functools.partial(_replaced, back), statement) for statement in body]
    body = [
        attrs.evolve(s, value=expr("{}.children()", Member(""))) if s.value == _CHILDREN else s
        for s in body
    ]
    return [map_values(lambda value: lists.compressed(value, call.lengths), s) for s in body]


def _replaced(replacements: Mapping[Term, Term], root: Term) -> Term:
    if not replacements or root in replacements or not isinstance(root, Tree):
        return replacements.get(root, root)
    return Tree(root.head, tuple(_replaced(replacements, child) for child in root.children))


def _is_chain(call: ModuleCall, body: Sequence[Statement], parameters: Sequence[Var]) -> bool:
    module = call.owner
    if not module.is_list or len(body) != len(module.children) or len(parameters) != 1:
        return False
    values = [(*parameters,), *(statement.targets for statement in body)]
    layers = (item(Member(""), position) for position in sorted(map(int, module.children)))
    return list(values[-1]) == call.outputs and all(
        isinstance(statement.value, Tree)
        and statement.value.head.template == "{}"
        and statement.value.children == (layer, *given)
        and len(made) == 1
        for statement, layer, (given, made) in zip(
            body, layers, itertools.pairwise(values), strict=True
        )
    )
