"""The layers and the semirings of `dioid.torch`, against those that they replace."""

import copy
import io

import dioid.torch as dt
import pytest
import torch
import torch_struct
from dioid import approx, rnn
from dioid.approx import Multiplier
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


def pair(name, *args, **kwargs):
    ours, theirs = (getattr(module, name)(*args, dtype=torch.float64, **kwargs) for module in (dt, nn))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def both_passes(layer, run, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = [y for y in tree_leaves(run(layer, *inputs)) if y is not None]
    total = sum(y.sin().sum() for y in results if y.is_floating_point())
    return results, torch.autograd.grad(total, [*inputs, *layer.parameters()])


RECURRENT = [
    ("GRU", {}),
    ("GRU", {"num_layers": 2, "bidirectional": True, "bias": False, "batch_first": True}),
    ("LSTM", {"batch_first": True}),
    ("LSTM", {"num_layers": 3, "bidirectional": True, "proj_size": 2}),
    # It drops everything, so no draw matters.
    ("LSTM", {"num_layers": 2, "bidirectional": True, "dropout": 1.0}),
]


@pytest.mark.parametrize(("name", "options"), RECURRENT)
@pytest.mark.parametrize("form", ["batched", "unbatched", "packed", "sorted"])
@pytest.mark.parametrize("has_states", [False, True])
def test_recurrent_modules(name, options, form, has_states):
    layers = pair(name, 3, 5, **options)
    x = torch.randn((4, 3) if form == "unbatched" else (4, 4, 3), dtype=torch.float64)
    states = [torch.randn_like(state) for state in tree_leaves(layers[1](x)[1])] if has_states else []

    def run(layer, x, *states):
        if form in ("packed", "sorted"):
            lengths = [2, 4, 1, 3] if form == "packed" else [4, 2, 2, 1]
            x = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=form == "sorted")
        y, last = layer(x, (states if name == "LSTM" else states[0]) if states else None)
        return (y if isinstance(y, torch.Tensor) else tuple(y)), last

    assert_close(*(both_passes(layer, run, x, *states) for layer in layers))


def test_a_mask_leaves_steps_out_and_dropout_rests_in_evaluation():
    ours, theirs = (layer.eval() for layer in pair("LSTM", 3, 4, num_layers=2, bidirectional=True, dropout=0.5))
    x, mask = torch.randn(6, 3, dtype=torch.float64), torch.tensor([0, 1, 1, 0, 1, 0]).bool()
    y, last = ours(x.masked_fill(~mask[:, None], torch.nan), mask=mask)
    assert_close((y[mask], last), theirs(x[mask]))
    assert (y[~mask] == 0).all()
    stack = rnn.Stack.from_state_dict(
        "lstm", {f"rnn.{key}": x.numpy() for key, x in theirs.state_dict().items()}, "rnn."
    )
    assert_close(torch.from_numpy(stack.apply(x[None].numpy()).outputs[0]), theirs(x)[0])
    with pytest.raises(ValueError, match="surplus"):
        rnn.Stack.from_state_dict("lstm", theirs.state_dict() | {"surplus": x})
    with pytest.raises(ValueError, match="hx has shape"):
        ours(x, (last[0][:2], last[1]))


@pytest.mark.parametrize("shape", [(2, 4, 3, 5), (4, 3, 5), (0, 4, 3, 5)])
@pytest.mark.parametrize(("options", "size"), [
    ({"stride": 2, "padding": (1, 0), "output_padding": (0, 1), "groups": 2}, None),
    ({"dilation": 2, "bias": False}, None),
    ({"stride": 3, "output_padding": 1}, (11, 14)),
])  # fmt: skip
def test_transposed_convolution(shape, options, size):
    x = torch.randn(shape, dtype=torch.float64)
    assert_close(
        *(
            both_passes(layer, lambda f, x: f(x, size).relu_(), x)
            for layer in pair("ConvTranspose2d", 4, 6, (3, 2), **options)
        )
    )


@pytest.mark.parametrize(("layer", "shape"), [
    (lambda: dt.LSTM(3, 4, 2, bidirectional=True), lambda n: (n, n + 1, 3)),
    (lambda: dt.ConvTranspose2d(3, 4, 3, stride=2), lambda n: (2, 3, n, n + 1)),
    (lambda: dt.ApproxLinear(3, 4, multiplier=Multiplier.mitchell(8)), lambda n: (n, n + 1, 3)),
    (lambda: dt.ApproxConv2d(3, 4, 3, padding="same", multiplier=Multiplier.mitchell(8)), lambda n: (2, 3, n, n + 1)),
])  # fmt: skip
def test_modules_compile_and_are_saved_whole(layer, shape):
    torch.compiler.reset()
    layer, file = layer(), io.BytesIO()
    torch.save(copy.deepcopy(layer), file)
    restored = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    compiled = torch.compile(lambda x: restored(x), backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (5, 8):
        x = torch.randn(shape(size))
        assert_close(both_passes(restored, lambda _, x: compiled(x), x), both_passes(layer, lambda f, x: f(x), x))


def test_a_copy_on_exact_hardware_has_the_models_numbers():
    model = nn.Sequential(
        nn.Conv2d(2, 4, (2, 3), padding="same", dilation=(1, 2)),
        nn.Conv2d(4, 4, 3, stride=2, padding=(1, 2), groups=2, bias=False, padding_mode="reflect"),
        nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)), nn.Linear(3, 3), nn.Linear(3, 3)),
    )
    model[2][2].weight = model[2][1].weight
    same = dt.approximate(dt.approximate(model, Multiplier.mitchell(4)), Multiplier.chopped(24))
    assert same[2][2].weight is same[2][1].weight and type(model[0]) is nn.Conv2d
    assert isinstance(same[2][0], dt.ApproxLinear) and same.state_dict().keys() == model.state_dict().keys()
    for shape in [(3, 2, 5, 6), (2, 5, 6)]:
        x = torch.randn(shape)
        assert_close(*(both_passes(layer, lambda f, x: f(x), x) for layer in (same, model)), atol=1e-4, rtol=1e-4)


def test_an_approximate_layer_sums_its_multipliers_products():
    layer, x = dt.ApproxLinear(7, 3, multiplier=Multiplier.truncated(6, 5)), torch.randn(7)
    assert_close(layer(x), approx.multiply(x, layer.weight, layer.multiplier).sum(1) + layer.bias)


def test_a_layer_that_would_stay_exact_is_refused():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * x @ self.weight.T

    for layer in (Doubled(2, 2), nn.LazyLinear(2), nn.MultiheadAttention(4, 2)):
        with pytest.raises(NotImplementedError, match=f"0 is a {type(layer).__name__}"):
            dt.approximate(nn.Sequential(layer), Multiplier.mitchell(8))


@pytest.mark.parametrize("name", ["LogSemiring", "MaxSemiring"])
@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize(("algorithm", "shapes"), [
    (torch_struct.LinearChain, [(2, 6, 4, 4)]),
    (torch_struct.SemiMarkov, [(2, 6, 3, 3, 3)]),
    (torch_struct.CKY_CRF, [(2, 5, 5, 3)]),
    (torch_struct.DepTree, [(2, 5, 5)]),
    (torch_struct.CKY, [(2, 4, 3), (2, 2, 5, 5), (2, 2)]),
])  # fmt: skip
def test_semirings_in_torch_structs_algorithms(name, is_sharded, algorithm, shapes):
    theirs = getattr(torch_struct, name)
    ours = dt.CheckpointShardSemiring(theirs, 256, min_size=20) if is_sharded else getattr(dt, name)
    scores = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    totals = [algorithm(semiring).sum(scores[0] if len(scores) == 1 else scores) for semiring in (ours, theirs)]
    assert_close(*((total, torch.autograd.grad(total.sum(), scores)) for total in totals))
