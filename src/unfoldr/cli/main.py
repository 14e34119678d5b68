"""The ``unfoldr`` command."""

import gc
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError

from unfoldr import __version__, progress
from unfoldr.cli import evaluate, geometry, scans, sequences, simulate, train
from unfoldr.errors import UnfoldrError

app = App(
    name="unfoldr",
    help="Recover MR images and video from too few measurements.",
    version=__version__,
    result_action="return_value",
)
_COMMANDS: list[Callable[..., None]] = [
    evaluate.demo_command,
    scans.info_command,
    scans.recon_command,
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


def command() -> int:
    """The program. Collecting garbage while torch is imported, and at exit, would only slow it."""
    gc.set_threshold(50_000)
    code = main()
    gc.freeze()
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    try:
        with progress.shown():
            return app(arguments, print_error=False, exit_on_error=False) or 0
    except CycloptsError as error:
        return _fail(f"{error}\nAdd --help to see the commands and their options.", 2)
    except UnfoldrError as error:
        return _fail(str(error), 1)
    except OSError as error:
        return _fail(f"{error}\nCheck the path, its permissions and the free space.", 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)


def _fail(message: str, code: int) -> int:
    print(f"unfoldr: {message}", file=sys.stderr)
    return code
