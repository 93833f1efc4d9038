"""Makes the classes and helper functions, callees first.

The calls of one module become its methods. The modules of one of the original's classes then form
families, each of which one class can serve.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Mapping, Sequence

import attrs

from crossfx.errors import InputError
from crossfx.porting.structure import lists, members, variants
from crossfx.porting.structure.drafts import Draft, draft
from crossfx.porting.structure.modules import Module, Reference
from crossfx.porting.structure.outlining import Outline
from crossfx.porting.structure.parameters import Parameters
from crossfx.porting.structure.variants import Embedding, Presence
from crossfx.porting.syntax.names import Names, camel_case
from crossfx.porting.syntax.patterns import Column, function_shape, generalise_statements, same_head
from crossfx.porting.syntax.terms import (
    NONE,
    Argument,
    Constant,
    Form,
    Function,
    Member,
    Statement,
    Term,
    Tree,
    Var,
    call,
    expr,
    leaves,
    map_values,
    reads,
    substitute_in,
    subterms,
    walk,
)
from crossfx.porting.targets.base import Target

# Names that say nothing of what a module is for.
_CONTAINERS = ("", "Sequential", "Module", "Layer", "ModuleList", "LayerList", "GraphModule")


@attrs.frozen
class Class:
    """Its first method is its constructor."""

    name: str
    base: str
    methods: list[Function]


@attrs.define(eq=False)
class _Method:
    function: Function
    drafts: list[Draft]


@attrs.define(eq=False)
class _Instance:
    """`embeddings` place each method in that of the first instance of its family."""

    module: Module
    methods: list[_Method]
    base: Tree | None
    embeddings: list[Embedding] = attrs.Factory(list)

    @property
    def members(self) -> dict[str, Module]:
        held = () if self.module.is_list or self.module.series else self.module.children.values()
        return {child.name: child for child in held}

    @property
    def size(self) -> tuple[int, int, int]:
        """A smaller instance may fit in a larger one, as self-attention does in cross-attention."""
        functions = [method.function for method in self.methods]
        parts = len(self.module.children) + sum(len(function.body) for function in functions)
        results = sum(len(it.results) for method in self.methods for it in method.drafts[:1])
        return parts, sum(len(function.parameters) for function in functions), results


class ClassMaker:
    """`definitions` grows in an order in which each follows those that it uses."""

    def __init__(
        self, outline: Outline, references: Mapping[Var, Reference], target: Target, names: Names
    ) -> None:
        self.definitions: list[Class | Function] = []
        self._outline, self._references = outline, references
        self._target, self._names = target, names

    def define_all_but_the_root(self) -> None:
        root, calls = self._outline.root.owner, self._outline.calls
        modules = [m for m in root.walk() if m.constructor is None and m is not root]
        needs = {
            module: {
                *module.children.values(),
                *(callee.owner for made in calls.get(module, ()) for callee in made.calls()),
            }
            for module in (*self._outline.helpers, *modules)
        }
        while needs:
            batch = _next_batch(needs)
            if batch[0] in self._outline.helpers:
                self._define_helper(batch[0])
            else:
                self._define_classes(batch)
            for module in batch:
                del needs[module]

    def define_root(
        self, name: str, forward: Function, is_chain: bool, ending: Sequence[Statement]
    ) -> None:
        """With `is_chain` it derives from Sequential. `ending` goes last in its constructor."""
        root = self._outline.root.owner
        base = members.container(root, is_chain, self._target) if root.is_list else root.base
        is_inherited = (
            is_chain
            and [var.hint for var in forward.parameters] == ["input"]
            and [type(statement.value) for statement in forward.body[1:]] == [Var]
        )
        instance = _Instance(root, [] if is_inherited else [_Method(forward, [])], base)
        _join([], instance)
        self._define_class(name, [instance]).methods[0].body += ending

    def _methods(self, module: Module) -> list[_Method]:
        """Calls that differ only in constants share a method, which takes those as arguments."""
        groups: dict[Hashable, list[Draft]] = {}
        for made in self._outline.calls.get(module, ()):
            drafted = draft(made, self._references)
            groups.setdefault(function_shape(drafted.function), []).append(drafted)
        return [_Method(_shared_function(drafts), drafts) for drafts in groups.values()]

    def _define_helper(self, helper: Module) -> None:
        for method in self._methods(helper):
            method.function.name = self._names.claim(helper.key)
            self.definitions.append(method.function)
            for drafted in method.drafts:
                _make_call(drafted, call(method.function.name, *drafted.arguments))

    def _define_classes(self, modules: Sequence[Module]) -> None:
        instances = []
        for module in modules:
            methods = self._methods(module)
            drafts = [drafted for method in methods for drafted in method.drafts]
            is_chain = bool(drafts) and all(drafted.is_chain for drafted in drafts)
            base = members.container(module, is_chain, self._target) if module.is_list else None
            for drafted in drafts if is_chain else ():
                _make_chain_call(drafted)
            if base and (not drafts or (is_chain and module.kind in _CONTAINERS)):
                module.constructor = base
            else:
                instances.append(
                    _Instance(module, [] if is_chain else methods, base or module.base)
                )
        families: list[list[_Instance]] = []
        for instance in sorted(instances, key=lambda instance: instance.size, reverse=True):
            if not any(_join(family, instance) for family in families):
                families.append([])
                _join(families[-1], instance)
        for family in sorted(families, key=len, reverse=True):
            self._define_class(self._names.claim(_class_name(family[0].module), "Layer"), family)

    def _define_class(self, name: str, family: Sequence[_Instance]) -> Class:
        first, parameters = family[0], Parameters([it.module.original.settings for it in family])
        base, construction = self._construction(family, parameters)
        methods = [
            self._method(family, position, parameters) for position in range(len(first.methods))
        ]
        taken = {*self._names.taken, *self._target.reserved, *first.module.weights}
        stored = {var for method in methods for var in reads(method.body)}
        formulas = parameters.solve(Names(taken), stored)
        unnamed = {var: formula for var, formula in formulas.items() if not var.hint}
        free = [parameter.var for parameter in parameters.free]
        attributes, kept = Names({*taken, *first.members}), dict[Var, Term]()
        for method in methods:
            method.body = substitute_in(method.body, unnamed)
            for var in reads(method.body):
                if var not in kept and (var in free or var in formulas):
                    kept[var] = Member(attributes.claim(var.hint))
            method.body = substitute_in(method.body, kept)
        settings = [Statement(expr("{} = {}", member, var)) for var, member in kept.items()]
        body = substitute_in([construction[0], *settings, *construction[1:]], formulas)
        body = [map_values(lambda value: lists.compressed(value, {}), s) for s in body]
        constructor = Function("__init__", free, body, parameters.defaults)
        self.definitions.append(made := Class(name, base, [constructor, *methods]))
        for position, instance in enumerate(family):
            instance.module.constructor = parameters.constructor(name, position)
        return made

    def _construction(
        self, family: Sequence[_Instance], parameters: Parameters
    ) -> tuple[str, list[Statement]]:
        """The base class, and the statements of the constructor."""
        first, base = family[0], self._target.word("nn.Module")
        body = [Statement(call("super().__init__"))]
        if first.base is not None:
            made = members.member([instance.base for instance in family], "", parameters)
            base, body = _as_base(made)
        if first.module.series:
            modules = [instance.module for instance in family]
            body += members.series(modules, parameters, self._target)
        for name, child in first.members.items():
            held = [instance.members.get(name) for instance in family]
            made = members.member([it.constructor if it else None for it in held], name, parameters)
            if child.storage in ("module", "parameter"):
                body.append(Statement(expr("{} = {}", Member(name), made)))
            else:
                kept = (
                    {self._target.word("persistent"): False} if child.storage == "computed" else {}
                )
                body.append(Statement(call("self.register_buffer", name, made, **kept)))
        return base, body

    def _method(
        self, family: Sequence[_Instance], position: int, parameters: Parameters
    ) -> Function:
        first = family[0]
        function = first.methods[position].function
        embeddings = [instance.embeddings[position] for instance in family]
        body = [
            own if own.keyword == "return" else generalise_statements(column, parameters.hole(""))
            for own, *column in zip(function.body, *(x.statements for x in embeddings), strict=True)
        ]

        def condition(presence: Presence, run: Sequence[Statement]) -> Term:
            used = [member for statement in run for member in leaves(statement.value, Member)]
            for member in used:
                if presence == tuple(member.name in instance.members for instance in family):
                    return expr("{} is not None", member)
            for var in (var for var in reads(run) if var in function.parameters):
                if presence == tuple(var in embedding.variables for embedding in embeddings):
                    return expr("{} is not None", var)
            return parameters.flag(presence, f"use_{_purpose(run).strip('_')}")

        name = "forward" if position == 0 else f"forward_{position + 1}"
        for instance, embedding in zip(family, embeddings, strict=True):
            for drafted in instance.methods[position].drafts:
                own = instance.methods[position].function.parameters
                _widen_results(drafted, instance.methods[position].function, function, embedding)
                _link_results(drafted, first.methods[position].drafts[0])
                given = dict(zip(own, drafted.arguments, strict=True))
                passed = [embedding.variables.get(parameter) for parameter in function.parameters]
                callee = "{}" if position == 0 else f"{{}}.{name}"
                arguments = (given[var] if var else NONE for var in passed)
                _make_call(drafted, call(callee, instance.module.var, *arguments))
        body = list(variants.with_conditions(body, embeddings, condition))
        own_names = first.module.original.parameters
        return attrs.evolve(function, name=name, body=body, original_parameters=own_names)


def _next_batch(needs: Mapping[Module, set[Module]]) -> list[Module]:
    """Modules of one class that are ready: all of that class, unless it is nested in itself."""
    ready = [module for module, needed in needs.items() if needed.isdisjoint(needs)]
    if not ready:
        names = ", ".join(module.original_path for module in needs)
        raise InputError(f"some of {names} call each other. Intercept one, and port it by hand.")
    for module in ready:
        if module.parent is None or (module.is_list and module.kind in _CONTAINERS):
            return [module]
    kinds = collections.defaultdict(list)
    for module in ready:
        kinds[_class_name(module)].append(module)
    totals = collections.Counter(map(_class_name, needs))
    return max(kinds.values(), key=lambda batch: len(batch) / totals[_class_name(batch[0])])


def _class_name(module: Module) -> str:
    if module.kind not in _CONTAINERS:
        return module.kind
    while module.key.isdecimal() and module.parent and module.parent.parent:
        module = module.parent
    return camel_case(module.key.rstrip("0123456789_") or "block")


def _shared_function(drafts: Sequence[Draft]) -> Function:
    function = drafts[0].function
    added: dict[tuple[Term | None, ...], Var] = {}

    def hole(column: Column, argument: Argument | None) -> Term:
        hint = column[0].hint if isinstance(column[0], Constant) else ""
        return added.setdefault(tuple(column), Var(hint or "value"))

    bodies = zip(*(drafted.function.body for drafted in drafts), strict=True)
    body = [generalise_statements(column, hole) for column in bodies]
    for position, drafted in enumerate(drafts):
        drafted.arguments += [column[position] or NONE for column in added]
    return attrs.evolve(function, parameters=[*function.parameters, *added.values()], body=body)


def _join(family: list[_Instance], instance: _Instance) -> bool:
    """Add `instance` to `family`, if the class of its first instance can serve for it too."""
    first = family[0] if family else instance
    starts = {series[1] if (series := it.module.series) else None for it in (first, instance)}
    same_base = _same_layer(first.base, instance.base) and len(starts) == 1
    storages = [{(name, it.storage) for name, it in x.members.items()} for x in (first, instance)]
    if (
        not same_base
        or not storages[0] >= storages[1]
        or len(first.methods) != len(instance.methods)
    ):
        return False
    embeddings = []
    for position, (long, short) in enumerate(zip(first.methods, instance.methods, strict=True)):
        embedding = variants.embed(short.function, long.function)
        others = [other.embeddings[position] for other in family]
        if embedding is None or not variants.are_compatible(long.function, [*others, embedding]):
            return False
        embeddings.append(embedding)
    instance.embeddings = embeddings
    family.append(instance)
    return True


def _same_layer(first: Term | None, second: Term | None) -> bool:
    if not isinstance(first, Tree) or not isinstance(second, Tree):
        return first is second
    is_cast = first.head.template == "{}.to"
    return same_head(first, second) and (
        not is_cast or same_head(first.children[0], second.children[0])
    )


def _as_base(constructor: Term) -> tuple[str, list[Statement]]:
    """The class that `constructor` makes, and the statements by which a subclass does the same."""
    assert isinstance(constructor, Tree)
    head, (*parts,) = constructor.head, constructor.children
    if head.template == "{}.to":
        base, body = _as_base(parts[0])
        return base, [*body, Statement(Tree(head, (Member(""), *parts[1:])))]
    base, opening, rest = head.template.partition("(")
    return base, [
        Statement(Tree(Form(f"super().__init__{opening}{rest}", head.arguments), (*parts,)))
    ]


def _widen_results(drafted: Draft, own: Function, shared: Function, embedding: Embedding) -> None:
    """The caller ignores what the shared method returns only for the sake of other instances."""
    ours, theirs = (reads(x for x in it.body if x.keyword == "return") for it in (own, shared))
    if len(ours) < len(theirs):
        needed = dict(zip(ours, drafted.results, strict=True))
        drafted.results = [needed.pop(embedding.variables[var], Var()) for var in theirs]


def _link_results(drafted: Draft, written: Draft) -> None:
    for result, twin in zip(drafted.results, written.results, strict=True):
        if result.representative is not twin.representative:
            result.representative.twin = twin.representative


def _make_call(drafted: Draft, value: Term) -> None:
    drafted.call.statement = Statement(value, tuple(drafted.results), source=drafted.call.source)


def _make_chain_call(drafted: Draft) -> None:
    _make_call(drafted, call("{}", drafted.call.owner.var, *drafted.arguments))


def _purpose(run: Sequence[Statement]) -> str:
    """A word for what some optional statements do."""
    last = run[-1].value
    template = last.head.template if isinstance(last, Tree) else ""
    if template == "{} + {}":
        return "residual"
    names = (word for statement in walk(run[::-1]) for word in _words(statement.value))
    return next(names, "crop" if "[" in template else "scale" if "*" in template else "step")


def _words(value: Term) -> Iterator[str]:
    for part in subterms(value):
        text = part.head.template if isinstance(part, Tree) else getattr(part, "name", "")
        word = text.rpartition(".")[2]
        if word.isidentifier():
            yield word
