"""The generic baselines: a learned A, a stack of recurrent layers, and a linear read-out."""

from torch import Tensor, nn

from unfoldr.sequence.model import SequenceModel, State

CELLS: dict[str, type[nn.RNN | nn.LSTM | nn.GRU]] = {"rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}


class StackedRNN(SequenceModel):
    """`layers` layers of `width` cells of one of the kinds in `CELLS`.

    The cells see `gain` times the measurements of an A with unit rows, whatever its own units.
    """

    def __init__(
        self, sensing: Tensor, cell: str, width: int, layers: int, gain: float = 1.0
    ) -> None:
        super().__init__(sensing)
        _, measured, pixels = self.sensing.shape
        self.gain: Tensor
        self.register_buffer("gain", gain / sensing.norm(dim=-1).mean())
        self.cells = CELLS[cell](measured, width, layers)
        self.read_out = nn.Linear(width, pixels)

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        by_time = measurements.transpose(0, 1) * self.gain
        paired = isinstance(self.cells, nn.LSTM)
        memory = (state.memory if paired else state.memory[0]) if state.memory else None
        hidden, memory = self.cells(by_time.flatten(1, -2), memory)
        signals = self.read_out(hidden).unflatten(1, by_time.shape[1:-1]).transpose(0, 1)
        return signals, memory if paired else (memory,)
