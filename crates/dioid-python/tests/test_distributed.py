"""Training on several processes."""

import socket

import torch
from dioid.torch import CRF
from torch import distributed, nn
from torch.testing import assert_close


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.crf = nn.Linear(6, 4), CRF(4, batch_first=True)

    def forward(self, features, tags, mask):
        return -self.crf(self.linear(features), tags, mask, reduction="mean")


def trained(wrap, rows):
    """Return the weights after some steps on these rows of one batch."""
    torch.manual_seed(0)
    model = Tagger().double()
    lengths = torch.randint(1, 10, (8, 1))
    batch = torch.randn(8, 9, 6, dtype=torch.float64), torch.randint(4, (8, 9)), torch.arange(9) < lengths
    wrapped, optimiser = wrap(model), torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(5):
        optimiser.zero_grad()
        wrapped(*(x[rows] for x in batch)).backward()
        optimiser.step()
    return model.state_dict()


def train_half(rank, folder):
    distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    torch.save(trained(nn.parallel.DistributedDataParallel, slice(rank, None, 2)), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_learn_the_weights_of_one(tmp_path, monkeypatch):
    # The first interface is the loopback.
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    torch.multiprocessing.spawn(train_half, (tmp_path,), nprocs=2)
    alone = trained(lambda model: model, slice(None))
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), alone)
