import pytest
import torch

from crossview_ros.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 30), (30, 8), (1, 5)])
def test_a_step_keeps_the_directions_of_its_gradient_and_evens_out_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.2, 5, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(sizes, torch.eye(min(shape)), atol=0.35, rtol=0)


def test_a_reloaded_optimizer_carries_on_exactly():
    def steps(reload_at):
        torch.manual_seed(0)
        layer, picture = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), torch.randn(2, 3, 8, 8)

        def fresh():
            return Muon([{"params": [layer.weight], "orthogonal": True}, {"params": [layer.bias]}], 0.05)

        optimizer = fresh()
        for step in range(8):
            if step == reload_at:
                state, optimizer = optimizer.state_dict(), fresh()
                optimizer.load_state_dict(state)
            optimizer.zero_grad()
            (loss := layer(picture).square().mean()).backward()
            optimizer.step()
        return loss.item()

    assert steps(reload_at=3) == steps(reload_at=None) < 0.15
