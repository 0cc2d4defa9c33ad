"""The settings of `bert.Embedder`."""

from bert.inference.options import PredictorOptions
from bert.options import option

POOLINGS = ("auto", "mean", "cls", "max", "pooler")


class EmbedderOptions(PredictorOptions):
    pooling: str | None = option(
        default=None,
        choices=POOLINGS,
        help="Gives one vector for each text. auto is what the model declares, or else the mean.",
    )
    normalize: bool | None = option(
        default=None, help="Whether to scale vectors to length 1. By default, as declared."
    )
    layers: str | None = option(
        default=None,
        help="Layers by index, as in -1,-2; 0 is the first. By default the last, or the last four "
        "for tokens and words.",
    )
    prompt: str | None = option(default=None, help="Text to put before each text that is pooled.")
    prompt_name: str | None = option(
        default=None, help="One of the prompts that the model declares, such as query."
    )
