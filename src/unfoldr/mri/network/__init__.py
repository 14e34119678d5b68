"""The MRI paper's networks: a U-Net, the schemes around it, and their attention."""

from unfoldr.mri.network.model import Network

__all__ = ["Network"]
