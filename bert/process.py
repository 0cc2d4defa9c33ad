"""Settings for a process that is ours alone. Commands apply them; importing `bert` never does."""


def prepare() -> None:
    pass
