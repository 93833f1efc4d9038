"""From a Relax module to machine code, with the stock pipeline's steps but less waiting."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import tvm
from tvm import relax, tirx
from tvm.relax import transform
from tvm.s_tir import dlight
from tvm.s_tir.pipeline import default_s_tir_pipeline
from tvm.target import Target

# A PrimFunc with this attribute is already flat loops over flat buffers, and is compiled as it is.
SCHEDULED = "crossfx.scheduled"

_PIPELINE = "crossfx"
# Kernels would check their arguments' shapes, which the entry point has done. Those checks are
# more than half of the compile time.
_CONFIG = {"tirx.disable_assert": True}
# Each LLVM module has a fixed cost of about this many kernels.
_KERNELS_PER_JOB = 4


class _GEMVWhereItFits(dlight.gpu.GEMV):
    """TVM's rule asserts, where it should decline, on some reductions that only look like one."""

    def apply(self, func: object, target: Target, tunable: bool) -> object:
        try:
            return super().apply(func, target, tunable)
        except AssertionError:
            return None


def legalize(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    """Turn each remaining Relax op into a kernel that `target` can run."""
    if "gpu" in target.keys:
        gpu = dlight.gpu
        schedules = (
            gpu.Matmul(),
            _GEMVWhereItFits(),
            gpu.Reduction(),
            gpu.GeneralReduction(),
            gpu.Fallback(),
        )
        passes = [
            transform.LegalizeOps(),
            transform.AnnotateTIROpPattern(),
            transform.FuseOps(),
            transform.FuseTIR(),
            transform.RewriteDataflowReshape(),
            transform.DeadCodeElimination(),
            dlight.ApplyDefaultSchedule(*schedules),
        ]
    else:
        # A reshape that stays an op becomes a view.
        passes = [transform.LegalizeOps(skip_ops=["relax.reshape"])]
    with target:
        return tvm.transform.Sequential([relax.backend.DispatchSortScan(), *passes])(module)


def generate(
    module: tvm.IRModule, target: Target, *, jit: bool, advance: Callable[[float], None]
) -> tvm.runtime.Module:
    """Compile a legalized module. `advance` is told of each further share of the work done.

    With `jit` the machine code is also made ready to run in this process.
    """
    with target:
        module = _plan_memory()(module)
    bytecode = relax.ExecBuilder()
    kernels = list(relax._ffi_api.VMCodeGen(bytecode, module).functions_items())
    jobs = _split(kernels)

    def compile_job(job: list[tuple[tvm.ir.GlobalVar, tirx.PrimFunc]]) -> tvm.runtime.Module:
        with tvm.transform.PassContext(config=_CONFIG):
            library = tirx.build(tvm.IRModule(dict(job)), target, _PIPELINE)
        if jit:
            library.get_function(str(job[0][1].attrs["global_symbol"]))
        advance(len(job) / len(kernels))
        return library

    if len(jobs) > 1:
        with ThreadPoolExecutor(_workers()) as pool:  # TVM releases the GIL.
            libraries = list(pool.map(compile_job, jobs))
    else:
        libraries = list(map(compile_job, jobs))
    first, *others = libraries or [None]
    return relax._ffi_api.VMLink(bytecode, target, first, others, {})


def _plan_memory() -> tvm.transform.Pass:
    return tvm.transform.Sequential(
        [
            transform.ToNonDataflow(),
            transform.RemovePurityChecking(),
            transform.CallTIRRewrite(),
            transform.StaticPlanBlockMemory(),
            transform.LowerAllocTensor(),
            transform.KillAfterLastUse(),
            transform.LowerRuntimeBuiltin(),
            transform.ComputePrimValue(),
            transform.VMShapeLower(),
            transform.AttachGlobalSymbol(),
        ]
    )


def _workers() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _split(kernels: list) -> list[list]:
    """Twice as many jobs as workers, since kernels differ much in what they cost."""
    count = min(max(len(kernels) // _KERNELS_PER_JOB, 1), 2 * _workers(), len(kernels))
    return [kernels[start::count] for start in range(count)]


def _tir_pipeline() -> tuple[tvm.transform.Pass, Callable, Callable]:
    stock, finalize_host, finalize_device = default_s_tir_pipeline()
    short = tvm.transform.Sequential(
        [tirx.transform.VectorizeLoop(), tirx.transform.MakePackedAPI()]
    )

    @tvm.transform.module_pass(opt_level=0)
    def lower_kernels(module: tvm.IRModule, context: object) -> tvm.IRModule:
        lowered = tvm.IRModule(attrs=module.attrs)
        for is_scheduled, passes in ((True, short), (False, stock)):
            chosen = {
                name: kernel
                for name, kernel in module.functions_items()
                if (SCHEDULED in kernel.attrs) == is_scheduled
            }
            if chosen:
                lowered.update(passes(tvm.IRModule(chosen, attrs=module.attrs)))
        return lowered

    return lower_kernels, finalize_host, finalize_device


tirx.register_tir_pipeline(_PIPELINE, _tir_pipeline)
