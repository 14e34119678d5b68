"""The commands, and the parser of their options."""

from collections.abc import Callable

from cyclopts import App

from unfoldr import __version__
from unfoldr.cli import evaluate, geometry, scans, sequences, serve, simulate, train

app = App(
    name="unfoldr",
    help="Recover MR images and video from too few measurements.",
    version=__version__,
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: list[Callable[..., None]] = [
    evaluate.demo_command,
    scans.info_command,
    scans.recon_command,
    serve.serve_command,
    scans.undersample_command,
    simulate.simulate_command,
    train.train_command,
    evaluate.eval_command,
    geometry.geometry_command,
    sequences.measure_command,
    sequences.recover_command,
]
for _order, _command in enumerate(_COMMANDS):
    app.command(_command, name=_command.__name__.removesuffix("_command"), sort_key=_order)
