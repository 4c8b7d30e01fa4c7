import runpy
from pathlib import Path

import torch

from evolve_spaces.micro import MicroSpace
from networks import SMALL, as_if_trained, images, make

PLAIN = Path(__file__).parents[2] / "experiments" / "speed" / "plain.py"


def test_the_baseline_trains_the_same_network():
    space = make(MicroSpace, layers=4)
    genome = space.parse("nsganet")
    ours, plain = (
        as_if_trained(space, genome),
        runpy.run_path(str(PLAIN))["Network"](space.layout(genome)),
    )
    plain.load_state_dict(ours.state_dict())
    torch.testing.assert_close(plain.eval()(images(SMALL)), ours(images(SMALL)))
