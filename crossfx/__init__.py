"""One tracing IR for PyTorch and PaddlePaddle. Only the names in `__all__` are public."""

from crossfx.api.compiling import Compiled, compile, to_relax
from crossfx.api.editing import Interpreter, replace_pattern
from crossfx.api.loading import load
from crossfx.api.tracing import Traced, trace
from crossfx.comparison import Finding, Report, compare, compare_training, transfer_weights
from crossfx.errors import CrossfxError, CrossfxWarning
from crossfx.ir.graph import Graph
from crossfx.ir.interception import where
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec
from crossfx.porting import Ported, port

__all__ = [
    "Compiled",
    "CrossfxError",
    "CrossfxWarning",
    "Finding",
    "Graph",
    "Interpreter",
    "Node",
    "Ported",
    "Report",
    "TensorSpec",
    "Traced",
    "compare",
    "compare_training",
    "compile",
    "load",
    "port",
    "replace_pattern",
    "to_relax",
    "trace",
    "transfer_weights",
    "where",
]
