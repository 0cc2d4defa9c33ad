"""`run_translation`: reads and checks every file first, then trains, scores and translates."""

import dataclasses
import itertools
import logging
import math

import numpy as np

from bert.ahead import chunked
from bert.checkpoints.head import Head
from bert.files.lines import count_checked_lines, read_lines
from bert.report.blocks import Panel
from bert.tasks.job import Job
from bert.tasks.recipes import asked_steps, plain_recipe, suited_batch_tokens
from bert.tasks.stages import Plan
from bert.tasks.translation.data import ParallelText, encode_pairs, warn_if_misspelt
from bert.tasks.translation.metrics import Measures
from bert.tasks.translation.network import Pairs, Translation, TranslationSettings
from bert.tasks.translation.options import TranslationOptions
from bert.tasks.translation.report import translation_findings
from bert.tasks.translation.search import Search, SearchSettings, Translate
from bert.tasks.vocabulary import own_or_new_tokenizer
from bert.text.tokenizer import Tokenizer
from bert.training.recipe import Recipe
from bert.training.trainer import Evaluation, Scores

logger = logging.getLogger(__name__)

LENGTH, EPOCHS, MOST_WARMUP_STEPS = 256, 30, 4000
_LINES_AT_ONCE = 10_000
_USUAL_SHARE = 0.99  # of the sources; a longer line is translated a sentence at a time


def plan_translation(job: Job, options: TranslationOptions) -> Plan:
    Translation.architecture.check_kind(job.start.config)
    wanted = {"train": options.do_train, "eval": options.evaluates}
    texts = {name: ParallelText.open(name, options) for name in wanted if wanted[name]}
    if options.do_predict:
        count_checked_lines(str(options.predict_file), options.encoding)
    length = job.max_length(LENGTH)
    tokenizer = _tokenizer(job, options, texts.get("train"))
    data, inputs = {}, []
    for name, text in texts.items():
        data[name], facts = encode_pairs(text, tokenizer, length)
        inputs += facts
    head = job.trained_head or _new_head(options, data["train"])
    task = job.build(Translation, head.with_settings(max_seq_length=length))
    beam = {"beam_size": options.beam_size, "length_penalty": options.length_penalty}
    search = Search(task.model, task.head.typed(SearchSettings).with_settings(**beam), job.start)

    def training() -> tuple[Pairs, Recipe]:
        return data["train"], _recipe(job, options, data["train"])

    def predict() -> None:
        translate = Translate(search, job.forward(search, options.predict_batch_size))
        lines = read_lines(str(options.predict_file), options.encoding)
        chunks = chunked(lines, lambda _: 1, _LINES_AT_ONCE)
        results = (each for chunk in chunks for each in translate(chunk, "Translating"))
        job.run.write_lines("translations.txt", (f"{r.translation}\n".encode() for r in results))

    dev = _evaluation(job, task, search, texts["eval"], data["eval"]) if "eval" in texts else None
    return Plan(task, "Translation", inputs, training, dev, predict)


def _tokenizer(job: Job, options: TranslationOptions, train: ParallelText | None) -> Tokenizer:
    if train is None:
        return job.start.tokenizer
    lines, cache = itertools.chain(*train.sides()), job.run.path("cache")
    tokenizer = own_or_new_tokenizer(job, options, lines, train.fingerprint, cache, "sentencepiece")
    warn_if_misspelt(train, tokenizer)
    return tokenizer


def _new_head(options: TranslationOptions, train: Pairs) -> Head:
    settings = TranslationSettings(
        label_smoothing=options.label_smoothing,
        length_ratio=round(len(train.target.values) / len(train.source.values), 2),
        usual_length=math.ceil(np.quantile(train.source.lengths, _USUAL_SHARE)),
    )
    return Head("translation", settings=settings)


def _recipe(job: Job, options: TranslationOptions, data: Pairs) -> Recipe:
    """`docs/translation.md` has the runs behind these defaults."""
    seen = len(data) * data.mean_length * (options.num_train_epochs or EPOCHS)
    by_tokens = max(round(suited_batch_tokens(options, seen) / data.mean_length), 1)
    size = min(options.train_batch_size or by_tokens, len(data))
    steps = asked_steps(options, len(data), size) or math.ceil(EPOCHS * len(data) / size)
    rate = 0.5 / job.start.config.hidden_size / (4 if options.init_checkpoint else 1)
    return dataclasses.replace(
        plain_recipe(options, steps, size, rate, MOST_WARMUP_STEPS),
        decay_start=None,
        muon=not options.init_checkpoint,
        weight_decay=0.1,
        beta_2=0.98,
        bias_correction=True,
        averaged_checkpoints=options.average_checkpoints,
    )


def _evaluation(
    job: Job, task: Translation, search: Search, text: ParallelText, pairs: Pairs
) -> Evaluation:
    """Every line is translated. The loss is on `pairs`, which leaves out the longest."""
    size = job.options.eval_batch_size
    translate = Translate(search, job.forward(search, size))
    sources, references = map(list, text.sides())
    measures = Measures(references)

    def score() -> Scores:
        losses = job.forward(task, size)(pairs.draw(np.arange(len(pairs))))["words"].values
        answers = [each.translation for each in translate(sources, "Evaluating")]

        def explain() -> list[Panel]:
            job.run.write_json("signatures.json", signatures := measures.signatures())
            logger.info("\n".join(f"  {name}: {text}" for name, text in signatures.items()))
            return translation_findings(sources, references, answers, signatures)

        return Scores(measures.scores(answers) | {"loss": float(losses.mean())}, explain)

    return Evaluation(score, "bleu", pairs.fingerprint)
