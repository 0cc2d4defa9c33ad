"""The settings of `bert.Embedder`, and the flags of `run_embedder`."""

from bert.errors import UserError
from bert.inference.options import PredictorOptions
from bert.options import Options, option
from bert.tasks.distillation.options import StudentOptions
from bert.tasks.search.options import SearchOptions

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
    dimensions: int | None = option(
        default=None,
        minimum=1,
        help="Keep only so many of each pooled vector's first values, as Matryoshka models allow.",
    )


class PromptOptions(Options):
    query_prompt: str | None = option(
        default=None, help="Text to put before each query. By default, as the model declares."
    )
    document_prompt: str | None = option(
        default=None, help="Text to put before each document. By default, as the model declares."
    )


class EmbedderTrainingOptions(StudentOptions, SearchOptions, PromptOptions):
    pooling: str | None = option(
        default=None,
        choices=POOLINGS[:-1],
        help="How a text gets its vector. auto is what the model declares, or else the mean.",
    )
    normalize: bool | None = option(
        default=None,
        help="Whether to scale vectors to length 1. By default as declared, or else in training.",
    )
    prompt: str | None = EmbedderOptions.flag("prompt")
    matryoshka_dims: str | None = option(
        default=None,
        help="Sizes, as in 256,64, at which a vector's first values are trained and scored too.",
    )

    def sizes(self) -> tuple[int, ...]:
        parts = self.matryoshka_dims.split(",") if self.matryoshka_dims else []
        if not all(part.strip().isdecimal() and int(part) for part in parts):
            raise UserError(f"--matryoshka_dims={self.matryoshka_dims}: give sizes, as in 256,64.")
        return tuple(sorted(set(map(int, parts)), reverse=True))

    def check(self) -> None:
        super().check()
        self.sizes()
        if self.distils:
            self.refuse("hard_negatives matryoshka_dims", "is for matches, not for a --teacher.")
