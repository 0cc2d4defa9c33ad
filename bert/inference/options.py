"""Every predictor's settings. They are both the keywords of `load` and flags of `bert predict`."""

from bert.checkpoints.options import TrainedModelOptions
from bert.options import option


class PredictorOptions(TrainedModelOptions):
    batch_size: int | None = option(
        default=None, minimum=1, help="The most inputs at once. By default, by tokens."
    )


class CandidateOptions(PredictorOptions):
    top_k: int = option(
        default=5, minimum=1, maximum=1000, help="The candidates to list for a mask or a question."
    )
