import numpy as np
import torch
from torch import nn

from tests.tiny import full_scan, network, undersampled
from unfoldr.geometry.regions import Partition, two_layer_map
from unfoldr.geometry.survey import scheme_regions


def partition(*widths):
    torch.manual_seed(1)
    pairs = zip((2, *widths), widths, strict=False)
    model = nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), nn.ReLU())))
    return Partition(model.double(), model)


def test_the_count_along_a_line_equals_that_of_dense_sampling():
    regions = partition(6, 6)
    start, end = torch.tensor([[-3.0, 1.0], [4.0, -2.0]]).double()
    points = torch.lerp(start, end, torch.linspace(0, 1, 20000).double()[:, None])
    first = regions.network[0](points)
    patterns = torch.cat([first, regions.network[2](first.relu())], 1) > 0
    assert regions.count_along(start, end) == len(np.unique(patterns.numpy(), axis=0)) > 5


def test_three_lines_cut_the_plane_into_seven():
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU())
    weights = torch.tensor([[1.0, 0], [0, 1], [1, 1]]), torch.tensor([0, 0, -0.51])
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
    assert Partition(model, model).map_over(torch.zeros(2), *torch.eye(2), 40).max() + 1 == 7


def test_figure_three_has_bent_boundaries_and_none_where_both_neurons_are_off():
    labels = two_layer_map(128)
    quadrants = labels[:64, 64:], labels[64:, 64:], labels[:64, :64], labels[64:, :64]
    assert [len(np.unique(quadrant)) for quadrant in quadrants] == [4, 3, 3, 1]


def test_more_calls_of_the_backbone_give_more_regions():
    model = network("image-standard", 2)
    problem = model.pose(undersampled(full_scan(2)))[0]
    results = scheme_regions(model, problem, 3, 3, 0.9)
    line, plane = zip(*((count, labels.max()) for count, labels in results.values()), strict=True)
    for standard, bootstrap, residual, iterative in (line, plane):
        assert standard == residual
        assert min(bootstrap, iterative) > 1.5 * standard
