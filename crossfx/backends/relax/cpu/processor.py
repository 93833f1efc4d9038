"""What the schedules need to know of a processor."""

from __future__ import annotations

import functools

import attrs
import tvm
from tvm.target import Target, codegen

from crossfx.ir import dtypes

# A shorter vector gains nothing on scalars.
FEWEST_LANES = 4


@functools.cache
def host_target() -> Target:
    """This machine. A hypervisor can hide features that the processor's name implies."""
    features = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    hidden = sorted(f"-{name}" for name, present in features.items() if not int(present))
    return Target({"kind": "llvm", "mcpu": codegen.llvm_get_system_cpu(), "mattr": hidden})


@attrs.frozen
class Processor:
    vector_bytes: int
    registers: int
    converts_float16: bool = attrs.field(default=False, eq=False)

    @classmethod
    def of(cls, target: Target) -> Processor:
        def has(feature: str) -> bool:
            return bool(codegen.target_has_features(feature, target))

        triple = str(target.attrs.get("mtriple") or codegen.llvm_get_system_triple())
        if triple.startswith(("aarch64", "arm64")):
            return cls(vector_bytes=16, registers=32, converts_float16=True)
        if triple.startswith("x86_64") and has("avx512f"):
            return cls(vector_bytes=64, registers=32, converts_float16=True)
        if triple.startswith("x86_64") and has("avx"):
            return cls(vector_bytes=32, registers=16, converts_float16=has("f16c"))
        return cls(vector_bytes=16, registers=16)

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // max(dtypes.to_numpy(dtype).itemsize, 4)
