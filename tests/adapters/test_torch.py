import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from control_samples import decayed
from update_samples import STATE_INPUTS, assert_updated, every_update

import gradloom as gl

# PyTorch's own modules raise this one when they are imported.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script.*` is deprecated")


def draw(torch, shapes):
    return [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def recorded_calls(torch, fn, *args):
    """The arguments of each `gradloom::call` that the function makes."""
    calls = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is torch.ops.gradloom.call.default:
                calls.append(args)
            return operator(*args, **kwargs or {})

    with Recorder():
        fn(*args)
    return calls


@pytest.mark.slow
def test_gradients_to_second_order(torch, case):
    fn, args = gl.to_torch(case[0]), draw(torch, case[1])
    assert torch.autograd.gradcheck(fn, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(fn, args, check_fwd_over_rev=True)


def test_third_order(torch, mine):
    x = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    ours, theirs = gl.to_torch(mine.softplus)(x), torch.nn.functional.softplus(x)
    for _ in range(3):
        ours, theirs = (torch.autograd.grad(y, x, create_graph=True)[0] for y in (ours, theirs))
        torch.testing.assert_close(ours, theirs)


@pytest.mark.slow
def test_opcheck(torch, case):
    args = draw(torch, case[1])
    [(_, handle)] = recorded_calls(torch, gl.to_torch(case[0]), *args)
    results = torch.library.opcheck(torch.ops.gradloom.call.default, (args, handle))
    assert set(results.values()) == {"SUCCESS"} and len(results) == 4


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile_takes_the_whole_graph(torch, backend):
    softmax = gl.to_torch(gl.ops.softmax)
    scaled = gl.to_torch(lambda p, rate: {"y": p["x"] * rate})

    def ours(x, rate, dim):
        return scaled({"x": softmax(x.sin(), dim=dim)}, rate)["y"].square().sum()

    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    for rows, rate, dim in [(2, 0.5, 0), (3, 0.25, 1), (4, 2.0, 0)]:  # each turns symbolic
        x = torch.randn(rows, 5, requires_grad=True)
        results = compiled(x, rate, dim), (x.sin().softmax(dim) * rate).square().sum()
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y, x) for y in results))


def test_contiguous_tensors_are_not_copied(torch, monkeypatch):
    fn, x, seen = gl.to_torch(gl.ops.exp), torch.ones(300, requires_grad=True), []
    function = fn(x).grad_fn.function
    native = function.native

    def watched(array):
        (result,) = native(array)
        seen.extend([array.ctypes.data, result.ctypes.data])
        return (result,)

    monkeypatch.setattr(function, "native", watched)
    y = fn(x)
    assert seen == [x.data_ptr(), y.data_ptr()]


def test_strided_empty_and_scalar_tensors(torch):
    exp = gl.to_torch(gl.ops.exp)
    x = torch.randn(4, 6)
    for view in [x.T, x[:, ::2], x[0].expand(3, 6), x[:0], x[1, 1]]:
        torch.testing.assert_close(exp(view), view.exp())


def test_only_what_the_rule_reads_is_kept(torch, mine):
    def kept(op, *args):
        y = gl.to_torch(op)(*args)
        names = {value.data_ptr(): name for name, value in [*zip("ab", args), ("y", y)]}
        return "".join(names[tensor.data_ptr()] for tensor in y.grad_fn.saved_tensors)

    a, b = draw(torch, [(3, 3), (3, 3)])
    assert kept(gl.ops.softmax, a) == kept(mine.softplus, a) == "y"
    assert kept(mine.wave, a) == "a"
    assert kept(gl.ops.add, a, b) == kept(mine.rounded, a) == ""
    assert kept(gl.ops.matmul, a, b) == "ab"
    assert kept(gl.ops.matmul, a, b.detach()) == "b"


def test_only_the_needed_gradients_are_computed(torch):
    a, b = draw(torch, [(2, 3), (3, 4)])
    y = gl.to_torch(gl.ops.matmul)(a.detach(), b)
    [arguments] = recorded_calls(torch, y.backward, torch.ones_like(y))
    assert [gradient.shape for gradient in torch.ops.gradloom.call(*arguments)] == [(3, 4)]


def test_a_rule_overrides_the_body(torch, mine):
    (x,) = draw(torch, [(3,)])
    gl.to_torch(mine.rounded)(x).sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_an_unused_output_adds_nothing(torch):
    x = torch.zeros(2, requires_grad=True)
    gl.to_torch(lambda x: (2 * x, gl.ops.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_changing_a_kept_tensor_is_noticed(torch):
    y = gl.to_torch(gl.ops.softmax)(*draw(torch, [(3,)]))
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_integers_numbers_and_settings(torch, mine):
    (x,) = draw(torch, [(2, 3)])
    pick = gl.to_torch(mine.pick)
    assert torch.autograd.gradcheck(pick, (x, torch.tensor([2, 0])))
    with pytest.raises(gl.Error, match="index 3 is out of range"):
        pick(x, torch.tensor([3, 0]))

    total = gl.to_torch(lambda x, rate, axis: gl.ops.sum(x * rate, axis), static_argnums=2)
    for rate in [0.1, 0.7]:
        torch.testing.assert_close(total(x.float(), rate, axis=1), (x.float() * rate).sum(1))
    assert len(total._variants) == 1


SHARED_THREADS = """
import os, torch, gradloom as gl
x, softmax = torch.randn(1024, 1024), gl.to_torch(gl.ops.softmax)
gl.ops.abs(1)  # starts LLVM's thread
results = []
for threads in [1, 2, 4]:  # fewer and more than Gradloom has scratch for
    torch.set_num_threads(threads)
    x.exp()
    before = len(os.listdir("/proc/self/task"))
    results.append(softmax(x))
    assert len(os.listdir("/proc/self/task")) == before
plain = torch.from_numpy(gl.ops.softmax(x))
assert len(os.listdir("/proc/self/task")) == before + 2, "a plain call starts the pool"
print(all(torch.equal(result, plain) for result in results))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_it_runs_on_the_threads_of_pytorch(torch):
    environment = os.environ | {"GRADLOOM_NUM_THREADS": "3"}
    command = [sys.executable, "-c", SHARED_THREADS]
    assert subprocess.check_output(command, env=environment, text=True, timeout=120) == "True\n"


def test_misuse(torch):
    exp = gl.to_torch(gl.ops.exp)
    for argument, message in [
        (torch.ones(2, device="meta"), r"exp: `x` is on the device meta. Move it with `.cpu\(\)`"),
        (torch.ones(2, dtype=torch.cfloat), "`x` has the type complex64. Convert it"),
        (np.ones(2), "`x` must be a torch.Tensor or a number, got ndarray"),
    ]:
        with pytest.raises(gl.Error, match=message):
            exp(argument)


def test_numbers_are_typed_as_in_a_plain_call(torch):
    add, x = gl.to_torch(gl.ops.add), torch.ones(1, dtype=torch.int32)
    for number in [2, 0.5, 1 << 40, np.float64(0.1)]:
        np.testing.assert_array_equal(add(x, number), gl.ops.add(x, number), strict=True)
    with pytest.raises(gl.Error, match="more than 64 bits"):
        add(x, 1 << 70)


def test_a_module_with_an_op_copies_and_pickles(torch, mine):
    module, x = torch.nn.Module(), torch.randn(3)
    module.activation = gl.to_torch(mine.softplus)
    for twin in [copy.deepcopy(module), pickle.loads(pickle.dumps(module))]:
        assert torch.equal(twin.activation(x), module.activation(x))


def test_plain_calls_take_tensors(torch):
    assert gl.ops.abs(-torch.ones(2, 3).T).tolist() == [[1, 1]] * 3
    with pytest.raises(gl.Error, match=r"requires a gradient. Call through `gl.to_torch`"):
        gl.ops.abs(torch.ones(2, requires_grad=True))
    assert gl.ops.abs(-torch.ones(2, dtype=torch.bfloat16)).tolist() == [1, 1]
    with pytest.raises(gl.Error, match=r"has the type float8_e5m2. Convert it"):
        gl.ops.abs(torch.ones(2, dtype=torch.float8_e5m2))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_narrow_floats_go_in_and_out_in_both_modes(torch, name):
    dtype = getattr(torch, name)
    x = torch.linspace(-3, 3, 7).to(dtype).requires_grad_()
    ours = gl.to_torch(lambda x: (x * x, gl.ops.cast(x * x, name)))

    def theirs(x):
        return x.float() ** 2, (x.float() ** 2).to(dtype)

    def derivatives(fn):
        [first] = torch.autograd.grad(sum(fn(x)).sum(), x, create_graph=True)
        return first, torch.autograd.grad(first.sum(), x), torch.func.jvp(fn, (x,), (x,))

    torch.testing.assert_close(ours(x), theirs(x), rtol=0, atol=0)
    torch.testing.assert_close(derivatives(ours), derivatives(theirs))


def test_under_autocast(torch):
    layer, x = torch.nn.Linear(8, 4), torch.linspace(-1, 1, 24).reshape(3, 8)

    def results(activation):
        with torch.autocast("cpu"):
            y = activation(hidden := layer(x))
        assert hidden.dtype == torch.bfloat16
        return y, torch.autograd.grad(y.sum(), layer.weight)

    torch.testing.assert_close(
        results(gl.to_torch(gl.ops.tanh)), results(lambda h: h.float().tanh())
    )


def test_bytes_are_multiplied_in_i32(torch):
    a, b = torch.full((2, 40), 255, dtype=torch.uint8), torch.full((40, 3), -128, dtype=torch.int8)
    torch.testing.assert_close(gl.to_torch(gl.ops.matmul)(a, b), a.int() @ b.int())


def test_subnormals_are_kept_while_pytorch_flushes_them(torch):
    x, square = torch.full((1 << 18,), 1e-20), gl.to_torch(gl.ops.square)
    torch.set_flush_denormal(True)
    try:
        results = square(x), square(x[:2])
        assert x[0] * x[0] == 0
    finally:
        torch.set_flush_denormal(False)
    assert all((y.numpy() == np.float32(1e-20) ** 2).all() for y in results)


def test_a_sparse_cotangent(torch):
    x = torch.rand(3, 2, requires_grad=True)
    rows = torch.nn.functional.embedding(torch.tensor([1]), gl.to_torch(gl.ops.exp)(x), sparse=True)
    rows.sum().backward()
    torch.testing.assert_close(x.grad, x.exp() * torch.tensor([[0], [1], [0]]))


@pytest.mark.filterwarnings("ignore::UserWarning")  # some of these layouts are in beta
def test_other_layouts_are_refused(torch):
    exp, x = gl.to_torch(gl.ops.exp), torch.rand(3, 2)
    exp(x)
    for other in (x.to_sparse(), x.to_sparse_csr()):
        with pytest.raises(gl.Error, match=r"`x` has the layout torch.sparse_.*to_dense"):
            exp(other)
    for layout in (torch.strided, torch.jagged):
        with pytest.raises(gl.Error, match="`x` is a nested tensor"):
            exp(torch.nested.nested_tensor([x, x[:1]], layout=layout))


def test_vectorized_jacobians_and_hessians(torch):
    x, functional = torch.rand(3, requires_grad=True), torch.autograd.functional

    def derivatives(exp):
        jacobian = functional.jacobian(exp, x, vectorize=True, create_graph=True)
        return (
            jacobian,
            torch.autograd.grad(jacobian.square().sum(), x),
            functional.jacobian(exp, x, vectorize=True, strategy="forward-mode"),
            functional.hessian(lambda x: exp(x).prod(), x, vectorize=True),
        )

    torch.testing.assert_close(derivatives(gl.to_torch(gl.ops.exp)), derivatives(torch.exp))


def test_functionalize(torch):
    exp, x = gl.to_torch(gl.ops.exp), torch.rand(3)
    functional = torch.func.functionalize(lambda x: exp(x.clone().add_(1)).mul_(2))
    torch.testing.assert_close(functional(x), 2 * (x + 1).exp())
    with pytest.raises(gl.Error, match="cannot be combined with another transform"):
        torch.func.jacrev(functional)(x)


def test_loops_and_branches(torch):
    args = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (0.5, [1, -2, 3])]
    fn = gl.to_torch(lambda rate, xs: decayed(rate, xs))
    assert fn(*args)[0].item() == 1.25**2 * 0.5 + 3
    assert torch.autograd.gradcheck(fn, args, check_forward_ad=True)


def test_updates_leave_the_tensors_of_a_donating_function_alone(torch):
    args = list(map(torch.tensor, STATE_INPUTS))
    assert_updated([y.numpy() for y in gl.to_torch(every_update)(*args)])
    np.testing.assert_equal([x.numpy() for x in args], STATE_INPUTS)
