"""`CRF`, against pytorch-crf and against every path."""

import itertools

import pytest
import torch
import torchcrf
from dioid.torch import CRF, AllowedMoves, allowed_moves
from torch.testing import assert_close

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def pair(tags, *, batch_first):
    theirs, ours = torchcrf.CRF(tags, batch_first).double(), CRF(tags, batch_first).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def likelihood_and_gradients(layer, emissions, *arguments):
    emissions = emissions.detach().requires_grad_()
    y = layer(emissions, *arguments)
    return y, torch.autograd.grad(y.sin().sum(), [emissions, *layer.parameters()])


def test_a_seed_gives_the_same_parameters():
    ours = CRF(4)
    torch.manual_seed(0)
    assert_close(dict(ours.state_dict()), dict(torchcrf.CRF(4).state_dict()))
    assert repr(ours) == repr(torchcrf.CRF(4))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("mask_dtype", [None, torch.bool, torch.uint8, torch.float32])
def test_it_has_the_results_of_pytorch_crf(batch_first, reduction, mask_dtype):
    ours, theirs = pair(6, batch_first=batch_first)
    emissions, tags = torch.randn(4, 9, 6).double(), torch.randint(6, (4, 9))
    mask = torch.arange(9) < torch.tensor([[2], [9], [1], [5]]) if mask_dtype else torch.ones(4, 9, dtype=torch.bool)
    emissions, tags, mask = (x if batch_first else x.transpose(0, 1) for x in (emissions, tags, mask))
    given = mask.to(mask_dtype) if mask_dtype else None
    expected = likelihood_and_gradients(theirs, emissions, tags, mask, reduction)
    assert_close(likelihood_and_gradients(ours, emissions, tags, given, reduction), expected)
    assert ours.decode(emissions, given) == theirs.decode(emissions, mask)


def test_steps_that_are_off_are_left_out():
    ours, theirs = pair(3, batch_first=False)
    live = torch.tensor([[0, 1, 0], [1, 0, 0], [0, 0, 0], [1, 1, 0], [1, 0, 0]]).bool()
    emissions = torch.randn(5, 3, 3).double().masked_fill(~live[..., None], torch.nan)
    tags = torch.randint(3, (5, 3)).masked_fill(~live, -100)
    likelihoods, paths = ours(emissions, tags, reduction="none"), ours.decode(emissions, live)
    marginals, tensor = ours.marginals(emissions, live), ours.decode_tensor(emissions, live)
    assert likelihoods[2] == 0 and paths[2] == [] and (marginals[~live] == 0).all() and (tensor[~live] == -1).all()
    for row in range(2):
        steps = live[:, row]
        own = emissions[steps, row, None].requires_grad_()
        assert_close(likelihoods[row], theirs(own, tags[steps, row, None]))
        assert paths[row] == theirs.decode(own)[0] == tensor[steps, row].tolist()
        (gradient,) = torch.autograd.grad(theirs(own, tags[steps, row, None]), own)
        assert_close(marginals[steps, row], torch.eye(3)[tags[steps, row]] - gradient[:, 0])
    assert_close(ours(emissions, tags, reduction="token_mean"), likelihoods.sum() / 5)
    assert ours(emissions, torch.full((5, 3), -100), reduction="token_mean") == 0


@pytest.mark.parametrize(("labels", "pattern"), [
    (BIO, "(0|12*|34*)*"),
    (["O", "B-X", "I-X", "E-X", "S-X", "B-Y-Z", "E-Y-Z"], "(0|12*3|4|56)*"),
    ({2: "L-X", 1: "U-X", 0: "B-X"}, "(02|1)*"),
    (["B", "M", "E", "S"], "(01*2|3)*"),
])  # fmt: skip
def test_constraints_leave_exactly_the_well_formed_paths(labels, pattern):
    import re

    crf, emissions = (
        CRF(len(labels), True, allowed=allowed_moves(labels)).double(),
        torch.randn(1, 3, len(labels)).double(),
    )
    probabilities = {}
    for path in itertools.product(range(len(labels)), repeat=3):
        if re.fullmatch(pattern, "".join(map(str, path))):
            probabilities[path] = crf(emissions, torch.tensor([path])).exp().item()
        else:
            with pytest.raises(ValueError, match="row 0, step"):
                crf(emissions, torch.tensor([path]))
    assert sum(probabilities.values()) == pytest.approx(1)
    ranked = [list(path) for path in sorted(probabilities, key=probabilities.get, reverse=True)]
    assert crf.decode(emissions, n=500) == [ranked] and crf.decode(emissions) == ranked[:1]
    assert crf.decode_tensor(emissions, n=2)[:, 0].tolist() == ranked[:2]
    assert crf.state_dict().keys() == torchcrf.CRF(3).state_dict().keys()


@pytest.mark.parametrize(
    "wrap", [lambda crf: crf, lambda crf: torch.compile(crf, backend="aot_eager", fullgraph=True, dynamic=True)]
)
def test_a_broken_constraint_names_its_row_and_step(wrap):
    torch.compiler.reset()
    crf = CRF(5, allowed=allowed_moves(BIO))
    emissions, tags = torch.randn(4, 2, 5, requires_grad=True), torch.tensor([[1, 0], [-100, 1], [2, -100], [0, 2]])
    assert_close(*(torch.autograd.grad(f(emissions, tags), [emissions, crf.transitions]) for f in (wrap(crf), crf)))
    tags[3, 1] = 4
    with pytest.raises(ValueError, match="tag 4 at row 1, step 3 may not follow tag 1"):
        wrap(crf)(emissions, tags)


def test_it_is_built_on_the_meta_device():
    with torch.device("meta"):
        crf = CRF(5, allowed=allowed_moves(BIO))
        assert crf(torch.empty(4, 2, 5), torch.empty(4, 2, dtype=torch.long)).is_meta
    crf.to_empty(device="cpu").reset_parameters()
    assert crf.decode(torch.tensor([[[0.0, 5, 9, 0, 0]]])) == [[1]]


def test_bad_input_is_refused():
    crf, emissions, tags = CRF(3), torch.randn(4, 2, 3), torch.zeros(4, 2, dtype=torch.long)
    for words, call in [
        ("num_tags is 0", lambda: CRF(0)),
        ("3 tags", lambda: crf(emissions[..., :2], tags)),
        (r"tags has shape \(2, 4\)", lambda: crf(emissions, tags.T)),
        ("mask has shape", lambda: crf.decode(emissions, tags[1:])),
        ("reduction", lambda: crf(emissions, tags, reduction="max")),
        (r"tags\[0, 0\] is 3", lambda: crf(emissions, tags + 3)),
        ("row 0 has no path", lambda: crf.decode(emissions * torch.nan)),
        ("allowed.transitions has shape", lambda: CRF(3, allowed=allowed_moves(BIO))),
        ("label 1 is 'PER'", lambda: allowed_moves(["O", "PER"])),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="torch.bool"):
        CRF(1, allowed=AllowedMoves(torch.zeros(1, 1), torch.zeros(1), torch.zeros(1)))


@pytest.mark.parametrize("n", [None, 1, 3])
def test_decoding_without_rows_or_live_steps(n):
    crf = CRF(2, batch_first=True)
    assert crf.decode(torch.zeros(0, 4, 2), n=n) == []
    empty = [[]] * 2 if n is None else [[[]]] * 2
    assert crf.decode(torch.zeros(2, 0, 2), n=n) == empty
    assert crf.decode(torch.zeros(2, 4, 2), torch.zeros(2, 4, dtype=torch.bool), n=n) == empty


def test_copies_of_the_allowed_moves_that_loading_has_moved_are_replaced():
    crf = CRF(3, allowed=allowed_moves(["O", "B-X", "I-X"])).to("meta")
    crf._allowed_on[torch.device("meta")] = crf._allowed
    assert all(table.is_meta for table in crf._beside(crf._allowed, crf.transitions))
