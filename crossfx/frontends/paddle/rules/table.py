"""The tables of rules.

A rule takes Values for tensors and dims for symbolic sizes. A kernel's arguments come by position,
so its rule lists them all, and marks with a leading underscore those that cannot change the result.
"""

from __future__ import annotations

from collections.abc import Callable

from crossfx.frontends.common.rules import RuleTable

# The operators that Paddle implements wholly in C++ also take Torch's names for their arguments.
_SYNONYMS = {"input": "x", "other": "y", "mat2": "y", "tensor": "y", "dim": "axis", "dims": "axis"}
_SYNONYMS |= {"dim1": "axis1", "dim2": "axis2", "values": "value"}

# By name in `paddle._C_ops`, with the arguments in its order. ``add`` also serves ``add_``.
KERNELS: RuleTable[str] = RuleTable(("name",), _SYNONYMS)
# By name, for the methods of `paddle.Tensor` that are written in C++.
METHODS: RuleTable[str] = RuleTable(("name",), _SYNONYMS)
# By Python function, for the few whose own code would take a composite apart or fix a symbolic
# size. Arguments come by name. On NotImplemented the function's own code runs after all.
FUNCTIONS: RuleTable[Callable[..., object]] = RuleTable(("name",), _SYNONYMS)
