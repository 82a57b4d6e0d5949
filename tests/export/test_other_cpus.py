"""The conformance cases on CPUs that we do not run on. Many cases share one artifact."""

import functools

import numpy as np
import pytest
from conformance.test_conformance import FILES, assert_matches, tensor
from control_samples import INPUTS, every_control, in_python
from export import tools
from update_samples import STATE_INPUTS, assert_updated, every_update

import gradloom as gl
from gradloom._native.machine_code import host_target
from gradloom._values.trees import flatten
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.target import named_target
from gradloom.runtime import llvm
from gradloom.runtime.executable import Executable, Slot

CASES = {
    file["op"]: [(file["op"], case) for case in file["cases"] if "error" not in case]
    for file in FILES
}
IN_FULL = ["softmax", "abs", *(op for op in CASES if op.startswith("depthwise"))]
SAMPLED = [
    *("selu", "pow", "floor_div", "conv2d", "cumsum", "sin", "erf", "round", "less", "cast"),
    *("gather", "scatter_nd", "matmul", "batch_norm", "mirror_pad", "concat", "max_pool"),
    *("arg_max", "moments", "resize_bilinear", "log_softmax", "transpose", "dilation2d"),
]
GROUPS = {op: CASES[op] for op in IN_FULL} | {"samples": [CASES[op][-1] for op in SAMPLED]}


def results_of(op, case, args, dy):
    def forward(args):
        return flatten(getattr(gl.ops, op)(**args, **case.get("attrs", {})))[0]

    if "grads" not in case:
        return forward(args)
    outputs, pull = gl.vjp(forward, args)
    (gradients,) = pull(dy)
    return outputs, [gradients[name] for name in case["grads"]]


@functools.cache
def lowered_with_inputs(group):
    cases = GROUPS[group]
    given = [
        ({name: tensor(x) for name, x in case["args"].items()}, tensor(case.get("dy", [])))
        for _, case in cases
    ]
    function = gl.jit(lambda given: [results_of(*c, *each) for c, each in zip(cases, given)])
    return function.lower(given), flatten(given)[0]


def assert_conforms(group, outputs):
    expected = [
        (case, want)
        for _, case in GROUPS[group]
        for want in flatten(tensor([case["outputs"], *case.get("grads", {}).values()]))[0]
    ]
    for got, (case, want) in zip(outputs, expected, strict=True):
        try:
            assert_matches(got, want, case)
        except AssertionError as failure:
            failure.add_note(case["id"])
            raise


@pytest.fixture(params=["aarch64", "wasm32"])
def run_elsewhere(request, tmp_path):
    if request.param == "wasm32":
        tools.require_wasm_linker()
    command = tools.node_command if request.param == "wasm32" else tools.aarch64_command
    stems = [tmp_path / "cases"]

    def run(lowered, inputs):
        lowered.export(stems[0], target=request.param)
        return tools.outputs_of(command(stems), stems, inputs)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_conformance(group, run_elsewhere):
    assert_conforms(group, run_elsewhere(*lowered_with_inputs(group)))


def test_families_without_cases_match_the_jit(run_elsewhere):
    """In float64, and large enough for tiles, packing and several tasks."""

    @gl.jit
    def function(a, b, seed):
        product = gl.ops.einsum("bij,bkj->bik", [a, b])
        noise = gl.ops.random_normal([37, 5], seed, dtype="float64")
        return gl.ops.dropout(product, 0.25, seed), noise, noise < 0

    random = np.random.default_rng(0)
    inputs = [random.random((4, 67, 130)), random.random((4, 93, 130)), np.array(1 << 40)]
    outputs = run_elsewhere(function.lower(*inputs), inputs)
    for got, want in zip(outputs, function(*inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12)


def test_loops_and_branches(run_elsewhere):
    outputs = run_elsewhere(gl.jit(every_control).lower(*INPUTS), INPUTS)
    for got, want in zip(outputs, in_python(*INPUTS), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12)


def test_updates_and_donation(run_elsewhere):
    assert_updated(run_elsewhere(every_update.lower(*STATE_INPUTS), STATE_INPUTS))


def test_loops_and_branches_from_c_and_from_python(tmp_path):
    stems = [tmp_path / "loops"]
    gl.jit(every_control).lower(*INPUTS).export(stems[0])
    from_c = tools.outputs_of(tools.c_command(stems), stems, INPUTS)
    for outputs in (from_c, gl.load_compiled(stems[0])(*INPUTS)):
        for got, want in zip(outputs, in_python(*INPUTS), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12)


def test_the_oldest_x86_needs_only_memcpy_and_memset(tmp_path):
    tools.require_x86_linux()
    (lowered, inputs), stems = lowered_with_inputs("samples"), [tmp_path / "cases"]
    lowered.export(stems[0], target="x86-64-v2", max_threads=1)
    needed = tools.run(tools.tool("nm"), "--undefined-only", "-j", tmp_path / "cases.o").split()
    assert set(needed) <= {b"memcpy", b"memset"}
    command = [tools.tool("qemu-x86_64"), "-cpu", "Nehalem", *tools.c_command(stems)]
    assert_conforms("samples", tools.outputs_of(command, stems, inputs))


def test_the_avx512_schedule_on_this_cpu():
    """Its 16-lane loops are emitted with the host's instructions, whichever those are."""
    lowered, inputs = lowered_with_inputs("samples")
    wide = Compilation(lowered._compilation.source, named_target("x86-64-v4"))
    program = wide.program
    wide.target = host_target()
    assert "<16 x float>" in wide.llvm
    call = Executable(
        llvm.object_code(wide.llvm),
        inputs=[Slot(x.shape, x.dtype) for x in inputs],
        constants=list(wide.constants.values()),
        outputs=[Slot(y.shape, y.dtype.numpy) for y in wide.source.outputs],
        arena_bytes=program.arena_bytes,
        scratch_bytes=program.scratch_bytes,
        returns_tuple=True,
        on_failure=lambda check, value: AssertionError(check, value),
    ).call
    assert_conforms("samples", call(*inputs))
