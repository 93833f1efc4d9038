"""The Relax backend: canonical graphs in, Relax modules and executables out."""

from crossfx.backends.relax.building import build, to_relax
from crossfx.backends.relax.executable import Executable, load_library
from crossfx.backends.relax.profiling import KernelTime

__all__ = ["Executable", "KernelTime", "build", "load_library", "to_relax"]
