"""Shorthand for writing cases."""

from tests.support.oracle import randomise_weights


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def named(namespace, names):
    return each(*(getattr(namespace, name) for name in names.split()))


def layer(made, *inputs):
    return randomise_weights(made), *inputs
