"""JAX's transformations, its 32-bit and 64-bit modes, and the handler's view of XLA."""

import gc
import shutil
import subprocess
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from catalogue import CASES
from dioid import _native, approx, dtw, rnn, semiring, structured
from dioid._bridge import calls
from dioid.banded import Banded, matmul_dense
from jax.scipy.special import logsumexp
from numpy.testing import assert_allclose, assert_array_equal
from test_contracts import both_passes

jax.config.update("jax_num_cpu_devices", 2)

RNG = np.random.default_rng(0)
EMISSIONS, TRANSITIONS = (jnp.asarray(RNG.standard_normal(shape), "float32") for shape in [(3, 4, 5, 3), (3, 3)])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_jit_gives_pytorchs_results_and_gradients(case):
    is_wide = len(case.name) % 2 == 0
    inputs = case.inputs(dtype=torch.float64 if is_wide else torch.float32)
    floats = [at for at, x in enumerate(inputs) if x.is_floating_point()]

    def loss(*arrays):
        results = case(*arrays)
        return sum(jnp.sin(y).sum() for y in results if y.dtype.kind == "f"), results

    def passes(*arrays):
        return jax.grad(loss, floats, has_aux=True)(*arrays)[::-1] if case.has_gradient else (case(*arrays), ())

    with jax.enable_x64(is_wide):
        found = jax.tree.leaves(jax.jit(passes)(*(x.numpy() for x in inputs)))
        for got, want in zip(found, jax.tree.leaves(both_passes(case, inputs, case.has_gradient)), strict=True):
            want = want.detach().numpy()
            assert got.dtype == jax.dtypes.canonicalize_dtype(want.dtype)
            assert_allclose(got, want, atol=1e-10 if want.dtype == np.float64 else 1e-4, rtol=1e-4 * (not is_wide))


def plain(emissions, transitions):
    scores = emissions[:, 0]
    for step in emissions.swapaxes(0, 1)[1:]:
        scores = logsumexp(scores[:, :, None] + transitions, 1) + step
    return logsumexp(scores, 1)


def fused(emissions, transitions):
    return structured.LinearChain(emissions, transitions).log_partition()


def total(f):
    return lambda *x: jnp.sin(f(*x)).sum()


def sharded(f, emissions, transitions):
    mesh = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(f, mesh=mesh, in_specs=(jax.P("rows"), jax.P()), out_specs=jax.P("rows"))(
        emissions, transitions
    )


def pull_outside_vmap(f, stack, transitions):
    pulls = jax.vmap(lambda emissions: jax.vjp(f, emissions, transitions)[1])(stack)
    return jax.tree.map(lambda x: x[1], pulls)(jnp.ones(4))


TRANSFORMS = {
    "grad": lambda f, e, t: jax.value_and_grad(total(f), (0, 1))(e[0], t),
    "jvp": lambda f, e, t: jax.jvp(f, (e[0], t), (e[1], t.T)),
    "grad of jvp": lambda f, e, t: jax.grad(lambda t: jax.jvp(partial(f, e[0]), (t,), (t.T,))[1].sum())(t),
    "jacfwd": lambda f, e, t: jax.jacfwd(f, 1)(e[0], t),
    "jacrev": lambda f, e, t: jax.jacrev(f, (0, 1))(e[0], t),
    "hessian": lambda f, e, t: jax.hessian(total(f), 1)(e[0], t),
    "grad of grad": lambda f, e, t: jax.grad(total(jax.grad(total(f))), (0, 1))(e[0], t),
    "grad of another grad": lambda f, e, t: jax.grad(total(jax.grad(total(f))), 1)(e[0], t),
    "vmap of grad": lambda f, e, t: jax.vmap(jax.grad(total(f), (0, 1)), (1, None))(e, t),
    "grad of vmap": lambda f, e, t: jax.grad(total(jax.vmap(f, (0, None))), (0, 1))(e, t),
    "vmap of vmap": lambda f, e, t: jax.vmap(jax.vmap(f, (0, None)), (None, 0))(e, jnp.stack([t, t.T])),
    "pullbacks from vmap": pull_outside_vmap,
    "scan": lambda f, e, t: jax.grad(lambda t: jax.lax.scan(lambda t, e: (t * total(f)(e, t), 0), t, e)[0].sum())(t),
    "checkpoint": lambda f, e, t: jax.grad(jax.checkpoint(total(f)), (0, 1))(e[0], t),
    "shard_map": lambda f, e, t: jax.value_and_grad(total(partial(sharded, f)), (0, 1))(e[0], t),
}


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformation_is_that_of_plain_jax(name, wrap):
    got = wrap(partial(TRANSFORMS[name], fused))(EMISSIONS, TRANSITIONS)
    want = jax.jit(partial(TRANSFORMS[name], plain))(EMISSIONS, TRANSITIONS)
    jax.tree.map(partial(assert_allclose, atol=2e-4, rtol=2e-4), got, want)


def test_models_and_layers_are_pytrees():
    matches = EMISSIONS[0]
    model = structured.AffineAlignment(matches, -1.0, [-0.5] * 4, mode="local", lengths_a=[5, 2, 0, 3])
    assert_array_equal(jax.jit(lambda own: own.best())(model).score, model.best().score)
    gradient = jax.grad(lambda own: own.log_partition().sum())(structured.LinearChain(matches, TRANSITIONS))
    counts = structured.LinearChain(matches, TRANSITIONS).counts()
    jax.tree.map(partial(assert_allclose, rtol=1e-5), jax.tree.leaves(gradient), [*counts.values()])

    band = Banded(TRANSITIONS, 1, 1)
    assert jax.grad(lambda own: matmul_dense(own, TRANSITIONS, "log").sum())(band).lu == 1
    stack = rnn.Stack([rnn.Layer.torch("gru", jnp.ones((6, 3)), jnp.ones((6, 2)))])
    gradient = jax.jit(jax.grad(lambda own: own.apply(matches).h.sum()))(stack)
    assert gradient.layers[0].weights["weight_hh"].shape == (6, 2)


def test_keys_and_seeds():
    chain = structured.LinearChain(EMISSIONS[0], TRANSITIONS)
    in_numpy = structured.LinearChain(np.asarray(EMISSIONS[0]), np.asarray(TRANSITIONS))
    for seed in (0, 2**31, 2**63 + 2**32 - 1, 2**64 - 1):
        assert_array_equal(chain.sample(seed, 3), in_numpy.sample(seed, 3))
    assert_array_equal(jax.jit(lambda seed: chain.sample(seed, 3))(7), chain.sample(7, 3))
    keys = jax.random.split(jax.random.key(0), 2)
    draws = jax.jit(jax.vmap(lambda key: chain.sample(key, 3)))(keys)
    assert_array_equal(draws[1], in_numpy.sample(jax.random.key_data(keys[1]), 3))
    assert (draws[0] != draws[1]).any()


def test_dtypes():
    x = EMISSIONS[0, 0].astype("bfloat16")
    assert semiring.mul(x, 0.5, "log").dtype == jax.jit(partial(semiring.mul, semiring="log"))(x, 0.5).dtype == x.dtype
    assert semiring.sum(jnp.arange(4), 0, "max_plus").item() == 3
    assert dtw.pairwise([jnp.array([0, 0, 3]), [0, 5]]).tolist() == [[0, 2], [2, 0]]
    lengths = jnp.array([5, 2, 0, 3], "uint32")
    assert_array_equal(structured.LinearChain(EMISSIONS[0], TRANSITIONS, lengths=lengths).best().indices[2], -1)
    with pytest.raises(TypeError, match="b is a ndarray of float32, but other scores are JAX's"):
        semiring.matmul(TRANSITIONS, np.asarray(TRANSITIONS), "log")
    with pytest.raises(TypeError, match="b is an array of JAX's"):
        semiring.matmul(torch.ones(3, 3), TRANSITIONS, "log")
    with pytest.raises(TypeError, match="complex64"):
        semiring.sum(TRANSITIONS * 1j, 0, "real")


def test_a_fault_has_rusts_message():
    def best(lengths):
        return structured.LinearChain(EMISSIONS[0], TRANSITIONS, lengths=lengths).best().score

    with pytest.raises(ValueError, match=r"lengths has shape \[1\]"):
        jax.jit(best)(jnp.array([5]))
    for run in (best, jax.jit(best)):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"best: lengths\[1\] is 9"):
            run(jnp.array([5, 9, 0, 3])).block_until_ready()
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"lengths\[0\] is 2147483647"):
        best([2**32 + 1, 1, 1, 1]).block_until_ready()
    assert np.isfinite(best([5, 1, 0, 3])).all()


def test_subnormal_numbers_are_kept():
    x = np.full((2, 2), 1e-40, np.float32)
    found = jax.jit(partial(semiring.sum, axis=0, semiring="real"))(x)
    assert np.asarray(found).tobytes() == (x[0] * 2).tobytes()


def test_compiled_code_keeps_its_hardware():
    x = TRANSITIONS
    compiled = jax.jit(lambda x: approx.multiply(x, x, approx.Multiplier.mitchell(5))).lower(x).compile()
    calls.find.cache_clear()
    calls.parse.cache_clear()
    jax.clear_caches()
    gc.collect()
    found = compiled(x)
    assert_array_equal(found, approx.multiply(np.asarray(x), np.asarray(x), approx.Multiplier.mitchell(5)))


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_handlers_structs_are_those_of_jaxlibs_header():
    assertions = [f'_Static_assert({holds}, "{holds}");' for holds in _native.xla_assumptions()]
    source = "\n".join(['#include "xla/ffi/api/c_api.h"', *assertions])
    command = ["cc", "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and len(assertions) > 60, result.stderr
