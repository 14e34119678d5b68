"""The commands, and the parser of their options."""

from cyclopts import App

from unfoldr import __version__
from unfoldr.cli.commands import COMMANDS

app = App(
    name="unfoldr",
    help="Recover MR images and video from too few measurements.",
    version=__version__,
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _order, _command in enumerate(COMMANDS):
    app.command(_command, sort_key=_order)
