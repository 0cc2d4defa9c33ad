"""Each predictor's settings. They are both the keywords of `load` and a command's flags."""

from bert.options import Options, option
from bert.tasks.options import TrainedModelOptions

POOLINGS = ("auto", "mean", "cls", "max", "pooler")


class PredictorOptions(TrainedModelOptions):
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


class SpanOptions(Options):
    max_answer_length: int = option(
        default=30, minimum=1, used_by="predict_file", help="The most tokens of an answer."
    )
    version_2_with_negative: bool | None = option(
        default=None,
        help="Whether a question may have no answer. By default, from the model or the data.",
    )
    null_score_diff_threshold: float = option(
        default=0.0,
        used_by="predict_file",
        help="Give no answer when its score beats the best span's by more than this.",
    )

    def abstains(self, by_default: bool) -> bool:
        return by_default if self.version_2_with_negative is None else self.version_2_with_negative

    def null_threshold(self, abstains_by_default: bool) -> float | None:
        """None where every question gets an answer."""
        if self.abstains(abstains_by_default):
            return self.null_score_diff_threshold
        self.refuse(
            "null_score_diff_threshold",
            "needs --version_2_with_negative, without which every question gets an answer.",
        )
        return None


class AnswerOptions(CandidateOptions, SpanOptions):
    pass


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
        default=5,
        minimum=1,
        maximum=256,
        used_by="eval_source predict_file",
        help="Translations to follow at once; 1 is greedy.",
    )
    length_penalty: float = option(
        default=1.0,
        minimum=0,
        maximum=10,
        used_by="eval_source predict_file",
        help="A translation's log-probability is divided by its length to this power.",
    )


class TranslatorOptions(PredictorOptions, SearchOptions):
    pass
