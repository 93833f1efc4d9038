"""What a library needs of the machine that runs it, and whether this one has it."""

import functools
import platform

import attrs
import tvm
from tvm.target import Target, codegen

from crossfx.backends.relax import tensors
from crossfx.errors import CrossfxError

_ARCHITECTURE_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}
# The instruction sets that LLVM draws on for numeric code, by the start of their names. Virtual
# machines often hide others, such as those for power management, to no effect on a kernel.
_X86_SETS = "sse ssse avx fma f16c xop tbm bmi lzcnt popcnt movbe gfni egpr ndd"
_ARM_SETS = "neon fp-armv8 fullfp16 fp16fml bf16 dotprod i8mm sve"
_NUMERIC_SETS = (*_X86_SETS.split(), *_ARM_SETS.split())


@attrs.frozen
class Requirements:
    """The processor and the device that compiled code was made for."""

    architecture: str
    cpu_features: tuple[str, ...] = attrs.field(converter=tuple[str, ...])
    device_type: int
    target_kind: str

    @classmethod
    def of(cls, target: Target) -> "Requirements":
        host = target if target.kind.name == "llvm" else target.host
        if host is None or host.kind.name != "llvm":
            host = Target("llvm")
        triple = str(host.attrs.get("mtriple") or codegen.llvm_get_system_triple())
        features = map(str, codegen.llvm_get_cpu_features(host))
        return cls(
            architecture=_architecture(triple.split("-")[0]),
            cpu_features=sorted(name for name in features if name.startswith(_NUMERIC_SETS)),
            device_type=int(target.get_target_device_type()),
            target_kind=target.kind.name,
        )

    def check_processor(self) -> None:
        """Refuse code that would die here of an illegal instruction."""
        here = _architecture(platform.machine())
        if here != self.architecture:
            raise CrossfxError(
                f"This model was compiled for {self.architecture}, and this machine is {here}. "
                "Export it and run it there, or compile it again with target=None."
            )
        lacking = [name for name in self.cpu_features if name in _features_lacking()]
        if lacking:
            raise CrossfxError(
                f"This model was compiled for a processor with {', '.join(lacking)}, which this "
                "one lacks. Compile it again here, or for an older processor, as with "
                "target={'kind': 'llvm', 'mcpu': 'x86-64-v2'}."
            )

    def is_met_here(self) -> bool:
        try:
            self.device()
        except CrossfxError:
            return False
        return True

    def device(self) -> tvm.runtime.Device:
        """The device to run on."""
        self.check_processor()
        device = tvm.device(self.device_type, 0)
        if not device.exist:
            raise CrossfxError(
                f"This model was compiled for {self.target_kind}, and this machine has no such "
                "device. Export it and run it where there is one, or compile with target=None."
            )
        return tensors.CPU if device == tensors.CPU else device


def _architecture(name: str) -> str:
    return _ARCHITECTURE_ALIASES.get(name.lower(), name.lower())


@functools.cache
def _features_lacking() -> frozenset[str]:
    """Instruction sets that the processor denies having."""
    query = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures", allow_missing=True)
    features = query() if query else {}  # A runtime-only TVM cannot ask.
    return frozenset(str(name) for name, present in features.items() if not int(present))
