import os
import signal
import socket
import subprocess
import sys

import pytest
import small_dataset
import torch
from small_dataset import SmallDataset, tiny_recipe

from crossview_ros.errors import CrossviewError
from crossview_ros.model.weights import Weights, load_weights
from crossview_ros.training.asam import perturbed
from crossview_ros.training.trainer import Run, train

STEPS = 6


def run(out, steps=STEPS):
    train(tiny_recipe("cross-attention", SmallDataset(6)), Run(out, steps, 0, {}, mixed_precision=False))
    return flat(load_weights(out))


def flat(weights):
    return torch.cat([tensor.flatten() for _, tensor in sorted(weights.tensors.items())])


@pytest.fixture(scope="module", autouse=True)
def double_precision():
    """Adam magnifies 32-bit rounding, which differs with the order of a sum, enough to hide a real difference."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The weights after an undisturbed run with ASAM and dropout, and how far it moved them."""
    weights = run(tmp_path_factory.mktemp("alone"))
    return weights, (weights - flat(tiny_recipe("cross-attention", SmallDataset(6)).weights())).norm()


def test_asam_matches_a_worked_example():
    """For ½‖w‖² at w = (√3, −2): g = w and |w|·g = (3, −4), so ρ = 2 steps by 2·w³/5."""
    first, second = (torch.tensor([value], requires_grad=True) for value in (3**0.5, -2.0))
    (0.5 * (first**2 + second**2)).backward()
    with perturbed([first, second], rho=2.0):
        assert [first.item(), second.item()] == pytest.approx([3**0.5 * (1 + 6 / 5), -2 - 16 / 5])
    assert [first.item(), second.item()] == pytest.approx([3**0.5, -2.0])


def test_asam_applies_the_gradient_of_the_detour_to_the_original_weights(tmp_path):
    class Bowl:
        model, batch_size, asam_rho = torch.nn.ParameterList([torch.tensor([1.0])]), 1, 2.0

        def optimizer(self):
            return torch.optim.SGD(self.model.parameters(), 0.1)

        def batch(self, step, slots):
            return None

        def losses(self, batch):
            return {"bowl": 0.5 * self.model[0].square().sum()}

        def weights(self):
            return Weights("bowl", {}, self.model.state_dict())

    train(Bowl(), Run(tmp_path, 1, 0, {}, mixed_precision=False))
    assert flat(load_weights(tmp_path)).item() == pytest.approx(1 - 0.1 * 3)


def test_two_processes_under_torchrun_give_the_weights_of_one(tmp_path, alone):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={port}", small_dataset.__file__, tmp_path, str(STEPS)]
    subprocess.run(command, check=True, timeout=600, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    weights, moved = alone
    assert (flat(load_weights(tmp_path)) - weights).norm() < 1e-6 * moved


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, alone):
    killed = subprocess.run([sys.executable, small_dataset.__file__, tmp_path, str(STEPS), "3"], timeout=600)
    assert killed.returncode == -signal.SIGKILL
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 3
    with pytest.raises(CrossviewError, match="holds a run with steps 6"):
        run(tmp_path, STEPS + 1)
    assert (run(tmp_path) - alone[0]).norm() < 1e-9 * alone[1]
