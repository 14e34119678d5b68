"""``python -m unfoldr``, which is also how torchrun starts the command."""

from unfoldr.cli.main import command

if __name__ == "__main__":
    raise SystemExit(command())
