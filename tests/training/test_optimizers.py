import torch

from edgedenoise.training.optimizers.muon import Muon
from edgedenoise.training.optimizers.soap import Soap


def test_muon_matches_torch():
    torch.manual_seed(0)
    actual, expected = (torch.zeros(16, 40, requires_grad=True) for _ in range(2))
    optimizers = (
        Muon([actual], 0.1, 0.1, torch.float32),
        torch.optim.Muon([expected], 0.1, 0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        actual.grad = expected.grad = torch.randn(16, 40)
        for optimizer in optimizers:
            optimizer.step()
    assert (actual - expected).norm() < 0.03 * expected.norm()


def test_soap_solves_least_squares_that_adam_cannot():
    torch.manual_seed(0)
    # As in an image: a large shared brightness, and faint detail.
    inputs = 0.5 + torch.rand(512, 1) + 0.01 * torch.randn(512, 12)
    targets = inputs @ torch.randn(12, 5) + 0.001 * torch.randn(512, 5)
    extended = torch.cat([inputs, torch.ones(512, 1)], 1).double()
    optimal_loss = (extended @ torch.linalg.lstsq(extended, targets.double()).solution - targets).square().mean()

    def train_layer(create_optimizer):
        layer = torch.nn.Linear(12, 5)
        optimizer = create_optimizer(layer)
        for step in range(500):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 500)
            optimizer.zero_grad()
            loss = (layer(inputs) - targets).square().mean()
            loss.backward()
            optimizer.step()
        return loss

    assert train_layer(lambda layer: Soap([layer], 1, 0)) < 2 * optimal_loss
    assert train_layer(lambda layer: torch.optim.Adam(layer.parameters())) > 20 * optimal_loss
