"""The flags of `run_tagger`."""

from bert.tasks.options import OwnDataOptions


class TaggerOptions(OwnDataOptions):
    pass
