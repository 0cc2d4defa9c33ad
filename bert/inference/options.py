"""Each predictor's settings. They are both the keywords of `load` and a command's flags."""

from bert.options import Options, option
from bert.training.options import ModelOptions

POOLINGS = ("auto", "mean", "cls", "max", "pooler")


class PredictorOptions(ModelOptions):
    init_checkpoint: str = option(
        help="An output_dir, a Hugging Face folder, a Google checkpoint or a hub id."
    )
    batch_size: int | None = option(
        default=None, minimum=1, help="The most inputs at once. By default, by tokens."
    )


class WindowOptions(Options):
    long_text: str = option(
        default="auto",
        choices=("auto", "cut", "windows"),
        help="Whether a classifier cuts text past the length, or reads it in windows. auto cuts, "
        "unless the model was trained with windows.",
    )


class LongTextOptions(PredictorOptions, WindowOptions):
    pass


class CandidateOptions(PredictorOptions):
    top_k: int = option(
        default=5, minimum=1, maximum=1000, help="The candidates to list for a mask or a question."
    )


class AnswerOptions(CandidateOptions):
    max_answer_length: int = option(default=30, minimum=1, help="The most tokens of an answer.")
    version_2_with_negative: bool | None = option(
        default=None, help="Whether a question may have no answer. By default, as trained."
    )
    null_score_diff_threshold: float = option(
        default=0.0, help="Give no answer when its score beats the best span's by more than this."
    )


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


class SearchOptions(Options):
    beam_size: int = option(
        default=5, minimum=1, maximum=256, help="Translations to follow at once; 1 is greedy."
    )
    length_penalty: float = option(
        default=1.0,
        minimum=0,
        maximum=10,
        help="A translation's log-probability is divided by its length to this power.",
    )


class TranslatorOptions(PredictorOptions, SearchOptions):
    pass
