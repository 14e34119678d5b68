"""The losses as TensorBoard scalars."""

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from unfoldr.errors import UnfoldrError
from unfoldr.training.run import History


class TensorBoard(ExitStack):
    """A watcher that logs what is new at each checkpoint. Leaving it closes the log."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        if find_spec("tensorboard") is None:
            raise UnfoldrError("TensorBoard is not installed.", "Run pip install tensorboard.")
        self.folder = folder
        self.logged = -1

    def __call__(self, history: History) -> None:
        if self.logged < 0:
            from torch.utils.tensorboard import SummaryWriter

            # A resumed run logs its whole history again, in place of the earlier log.
            self.writer = self.enter_context(SummaryWriter(str(self.folder), purge_step=0))
        validations = dict(history.validations)
        for step in range(self.logged + 1, len(history.losses) + 1):
            if step:
                self.writer.add_scalar("loss/training", history.losses[step - 1], step)
            if step in validations:
                self.writer.add_scalar("loss/validation", validations[step], step)
        self.writer.flush()
        self.logged = len(history.losses)
