"""The canonical ops, by family, with the plain functions that spell common things in them.

Every public name of a family is ``ops.NAME``.
"""

# ruff: noqa: F401, F403
from crossfx.ir.ops.activation import *
from crossfx.ir.ops.attention import *
from crossfx.ir.ops.complex_numbers import *
from crossfx.ir.ops.control import *
from crossfx.ir.ops.conv_pool import *
from crossfx.ir.ops.creation import *
from crossfx.ir.ops.detection import *
from crossfx.ir.ops.elementwise import *
from crossfx.ir.ops.elementwise import abs_ as abs, round_ as round
from crossfx.ir.ops.indexing import *
from crossfx.ir.ops.linalg import *
from crossfx.ir.ops.loss import *
from crossfx.ir.ops.norm import *
from crossfx.ir.ops.recurrent import *
from crossfx.ir.ops.reduction import *
from crossfx.ir.ops.reduction import all_ as all, any_ as any, max_ as max, min_ as min, sum_ as sum
from crossfx.ir.ops.resize import *
from crossfx.ir.ops.selection import *
from crossfx.ir.ops.shape import *
from crossfx.ir.ops.shape import slice_ as slice
from crossfx.ir.ops.solvers import *
from crossfx.ir.ops.special import *
from crossfx.ir.ops.suppression import *
from crossfx.ir.ops.training import *
