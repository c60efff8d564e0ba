"""Two short programs that use only what the manual says."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from dioid.structured import AffineAlignment, LinearChain


def test_a_tagger_learns_from_rows_of_which_few_steps_are_labelled():
    torch.manual_seed(0)
    tags = (torch.randint(3, (64, 1)) + torch.arange(12)) % 3
    features = torch.eye(3)[tags] + torch.randn(64, 12, 3)
    allowed = torch.eye(3, dtype=torch.bool)[tags] | (torch.rand(64, 12, 1) > 0.2)
    lengths = np.random.default_rng(0).integers(6, 13, 64)

    encoder, transitions = torch.nn.Linear(3, 3), torch.zeros(3, 3, requires_grad=True)
    optimiser = torch.optim.Adam([*encoder.parameters(), transitions], 0.1)
    for _ in range(60):
        emissions = encoder(features)
        everything = LinearChain(emissions, transitions, lengths=lengths)
        agreeing = LinearChain(emissions.masked_fill(~allowed, -torch.inf), transitions, lengths=lengths)
        optimiser.zero_grad()
        (everything.log_partition() - agreeing.log_partition()).mean().backward()
        optimiser.step()

    best = everything.best().indices
    assert (best == tags)[best >= 0].float().mean() > 0.9
    assert (features.argmax(2) == tags).float().mean() < 0.7


def test_substitution_scores_are_learned_from_unaligned_pairs():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 4, (32, 24))
    # Each letter becomes the next one, and four are lost.
    b = np.stack([np.delete(row + 1, rng.choice(24, 4, replace=False)) % 4 for row in a])

    def model(table):
        return AffineAlignment.from_sequences(a, b, jax.nn.log_softmax(table) + np.log(4), -2, -1)

    @jax.jit
    def step(table):
        return table + 0.2 * jax.grad(lambda table: model(table).log_partition().mean())(table)

    table = jnp.zeros((4, 4))
    for _ in range(40):
        table = step(table)
    assert table.argmax(1).tolist() == [1, 2, 3, 0]
    assert model(table).marginals().sum((1, 2)).min() > 19
