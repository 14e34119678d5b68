import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.dense_form import DenseForm
from unfoldr.core.operators import Matrix
from unfoldr.sequence.blocks import cycling_dct
from unfoldr.sequence.dictionaries import dct, pixels_and_dct
from unfoldr.sequence.solvers import Solver
from unfoldr.sequence.stacked import CELLS, StackedRNN
from unfoldr.sequence.unfolded import L1L1RNN, Changes, Lista, SistaRNN, Start
from unfoldr.sequence.video import VideoRNN

LAYERS = 3
D = dct((4, 4), 2).double()
A = torch.randn(6, 16, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
CURVATURE = float(torch.linalg.matrix_norm(A @ D, 2) ** 2)
PLUS = Changes(per_layer=True, summed=True, whitened=True, contractive=True)

NETWORKS = {
    "l1l1-rnn": lambda: L1L1RNN(A, D, LAYERS),
    "l1l1-rnn-plus": lambda: L1L1RNN(A, pixels_and_dct((4, 4)), LAYERS, PLUS),
    "sista-rnn": lambda: SistaRNN(A, D, LAYERS),
    "lista": lambda: Lista(A, D, LAYERS),
    **{cell: lambda cell=cell: StackedRNN(A, cell, 8, LAYERS) for cell in CELLS},
    "video": lambda: VideoRNN(cycling_dct((8, 8), 16, 4), (8, 8), 2, 16, 4, True),
}


def make(name, trained=False):
    """A network and measurements for it. Noise on its weights stands for training."""
    torch.manual_seed(0)
    network = NETWORKS[name]().double()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.02 * trained * torch.randn_like(parameter)
        signals = torch.rand(2, 7, 2, 3, network.sensing.shape[-1], dtype=torch.float64)
        return network, network.measure(signals)


def solved(measurements, solver):
    codes = solver.codes(measurements.transpose(0, 1), Matrix(A), Matrix(D))
    return torch.stack(list(codes), 1) @ D.T


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-6)


def test_the_untrained_l1l1_rnn_is_its_solver():
    network, x = make("l1l1-rnn")
    solver = Solver("l1-l1", LAYERS, 0.02 * CURVATURE, 0.005 * CURVATURE, step=1 / CURVATURE)
    close(network(x)[0], solved(x, solver))


def test_the_untrained_lista_is_ista():
    network, x = make("lista")
    close(network(x)[0], solved(x, Solver("ista", LAYERS, 0.02 * CURVATURE, step=1 / CURVATURE)))


def test_the_untrained_sista_rnn_is_sista():
    network, x = make("sista-rnn")
    closeness = 0.05 * CURVATURE / float(torch.linalg.matrix_norm(D, 2) ** 2)
    bound = 1.05 * CURVATURE
    close(
        network(x)[0], solved(x, Solver("sista", LAYERS, 0.02 * bound, closeness, step=1 / bound))
    )


def test_sista_rnn_is_sista_with_a_transition_and_a_long_step():
    _, x = make("sista-rnn")
    network = SistaRNN(A, D, LAYERS, Start(0.5, 1.5, 0.03, 0.25)).double()
    bound, closeness = 1.25 * CURVATURE, 0.25 * CURVATURE / float(torch.linalg.svdvals(D)[0] ** 2)
    half = Matrix(0.5 * torch.eye(16).double())
    solver = Solver("sista", LAYERS, 0.03 * bound, closeness, half, 1.5 / bound)
    close(network(x)[0], solved(x, solver))


def test_a_temporal_weight_of_zero_leaves_ista_from_the_guess_and_does_not_learn():
    _, x = make("l1l1-rnn")
    network = L1L1RNN(A, D, LAYERS, start=Start(closeness=0)).double()
    signals = network(x)[0]
    close(signals, solved(x, Solver("l1-l1", LAYERS, 0.02 * CURVATURE, 0, step=1 / CURVATURE)))
    signals.square().sum().backward()
    assert network.closeness() == network.closeness.log.grad == 0


def test_whitened_steps_use_the_pseudo_inverse():
    network = L1L1RNN(A, D, 1, Changes(whitened=True)).double()
    x = torch.randn(6, dtype=torch.float64)
    operator, whitened, _ = network.system(x)
    expected = torch.linalg.pinv(A @ D) @ x
    torch.testing.assert_close(operator.adjoint(whitened), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["l1l1-rnn", "l1l1-rnn-plus"])
def test_the_factored_form_is_the_dense_form(name):
    network, x = make(name, trained=True)
    close(network(x)[0], DenseForm(network)(x)[0])


@pytest.mark.parametrize("name", NETWORKS)
@settings(max_examples=5)
@given(st.sets(st.integers(1, 6), min_size=1))
def test_pieces_give_the_same_as_the_whole(name, cuts):
    network, x = make(name, trained=True)
    state, pieces = None, []
    with torch.no_grad():
        for piece in x.tensor_split(sorted(cuts), dim=1):
            signals, state = network(piece, state)
            pieces.append(signals)
        close(torch.cat(pieces, 1), network(x)[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_learns(name):
    network, x = make(name, trained=True)
    signals = torch.rand(*x.shape[:-1], network.sensing.shape[-1], dtype=torch.float64)
    (network(network.measure(signals))[0] - signals).square().sum().backward()
    for key, parameter in network.named_parameters():
        assert 0 < parameter.grad.norm() < torch.inf, key


@pytest.mark.parametrize("name", NETWORKS)
def test_sequences_of_a_batch_do_not_mix(name):
    network, x = make(name, trained=True)
    close(network(x)[0][1:], network(x[1:])[0])
