"""`run_translation`: reads and checks every file first, then trains, scores and translates."""

import dataclasses
import functools
import itertools
import logging
import math
import re
from collections.abc import Iterator

import numpy as np
import sacrebleu

from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files import writing
from bert.files.lines import count_checked_lines, read_lines
from bert.jobs.new_vocabulary import own_or_new_tokenizer
from bert.jobs.own_data import write_json
from bert.jobs.parallel_text import ParallelText, encode_pairs, warn_if_misspelt
from bert.jobs.run_length import asked_steps, check_lengths, plain_recipe, suited_batch_tokens
from bert.jobs.translation_options import TranslationOptions
from bert.report.blocks import Cards
from bert.report.run import Report
from bert.tasks.translation.search import Translate
from bert.tasks.translation.task import Pairs, Search, Translation
from bert.text.tokenizer import Tokenizer
from bert.training.forward import Forward
from bert.training.job import Job
from bert.training.recipe import Recipe
from bert.training.trainer import Evaluation

logger = logging.getLogger(__name__)

LENGTH, EPOCHS, MOST_WARMUP_STEPS = 256, 30, 4000
_LINES_AT_ONCE = 10_000
_USUAL_SHARE = 0.99  # of the sources; a longer line is translated a sentence at a time
_IDEOGRAPH = re.compile("[\u4e00-\u9fff]")
_OTHER_UNSPACED = re.compile(  # Thai, Lao, Tibetan and Burmese; Khmer; kana
    "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff]"
)


def run_translation(options: TranslationOptions) -> None:
    check_lengths(options)
    files = options.train_source, options.train_target, options.eval_source, options.eval_target
    job = Job(options, "translation", [*files, options.predict_file])
    Translation.architecture.check_kind(job.start.config)
    train = ParallelText.open("train", *files[:2], options) if options.do_train else None
    evaluates = options.do_eval or (options.do_train and any(files[2:]))
    dev = ParallelText.open("eval", *files[2:], options) if evaluates else None
    lines = _lines_to_translate(options) if options.do_predict else None
    tokenizer, length = _tokenizer(options, job, train), job.max_length(LENGTH)

    settings = {**(job.trained_head.settings if job.trained_head else {}), "max_seq_length": length}
    data, facts = {}, []
    for text in filter(None, (train, dev)):
        data[text.name], own_facts = encode_pairs(text, tokenizer, length)
        facts += own_facts
    if train:
        warn_if_misspelt(train, tokenizer)
        source, target = data["train"].source, data["train"].target
        settings |= {
            "label_smoothing": options.label_smoothing,
            "length_ratio": round(len(target.values) / len(source.values), 2),
            "usual_length": math.ceil(np.quantile(source.lengths, _USUAL_SHARE)),
        }
    task = job.build(Translation, Head("translation", settings=settings))
    scorer = _Scorer(options, job, task, dev, data["eval"]) if dev else None

    with Report(job, "Translation", facts) as report:
        if train:
            evaluation = scorer.evaluation() if scorer else None
            job.train(task, data["train"], _recipe(options, job, data["train"]), evaluation)
        if scorer:
            job.write_results(metrics := scorer.metrics())
            report.add(metrics, [scorer.write_details()])
        if lines:
            _write_translations(
                job, _translate(options, job, task, options.predict_batch_size), lines
            )


def _lines_to_translate(options: TranslationOptions) -> Iterator[str]:
    if not (path := options.predict_file):
        raise UserError("--do_predict needs --predict_file.")
    count_checked_lines(path, options.encoding)
    return read_lines(path, options.encoding)


def _tokenizer(options: TranslationOptions, job: Job, train: ParallelText | None) -> Tokenizer:
    if train is None:
        return job.start.tokenizer
    lines = itertools.chain(*train.sides())
    cache = job.run.path("cache")
    return own_or_new_tokenizer(
        job, lines, train.fingerprint, cache, options.vocab_size, "sentencepiece"
    )


def _recipe(options: TranslationOptions, job: Job, data: Pairs) -> Recipe:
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


def _translate(
    options: TranslationOptions, job: Job, task: Translation, batch_size: int | None
) -> Translate:
    forward = functools.partial(job.forward, batch_size=batch_size)
    search = options.beam_size, options.length_penalty
    return Translate(Search(task.model, task.head), forward, job.start.tokenizer, *search)


@dataclasses.dataclass
class _Scorer:
    options: TranslationOptions
    job: Job
    task: Translation
    text: ParallelText
    pairs: Pairs  # those that the loss is on

    def __post_init__(self) -> None:
        size = self.options.eval_batch_size
        self.forward: Forward = self.job.forward(self.task, size)
        self.translate = _translate(self.options, self.job, self.task, size)
        self.sources, self.references = map(list, self.text.sides())
        self.measures = {
            "bleu": sacrebleu.BLEU(
                tokenize=_bleu_tokenizer(self.references), force=True, references=[self.references]
            ),
            "chrf": sacrebleu.CHRF(references=[self.references]),
        }

    def evaluation(self) -> Evaluation:
        return Evaluation(self.metrics, "bleu", self.pairs.fingerprint)

    def metrics(self) -> dict[str, float]:
        losses = self.forward(self.pairs.draw(np.arange(len(self.pairs))))["words"].values
        self.answers = [each.translation for each in self.translate(self.sources, "Evaluating")]
        scores = {
            n: each.corpus_score(self.answers, None).score for n, each in self.measures.items()
        }
        return {**scores, "loss": float(losses.mean())}

    def write_details(self) -> Cards:
        """Of the last evaluation: the measures' signatures, and the worst translations."""
        signatures = {name: str(each.get_signature()) for name, each in self.measures.items()}
        write_json(self.job.run.path("signatures.json"), signatures)
        logger.info("".join(f"  {name}: {text}\n" for name, text in signatures.items()).rstrip())
        chrf = sacrebleu.CHRF()
        rows = [
            {"Source": s, "Reference": r, "Model": a, "chrF": chrf.sentence_score(a, [r]).score}
            for s, r, a in zip(self.sources, self.references, self.answers, strict=True)
            if r.strip()
        ]
        note = f"Lowest chrF first. BLEU: {signatures['bleu']}. chrF: {signatures['chrf']}."
        return Cards("Translations", sorted(rows, key=lambda row: row["chrF"]), note=note)


def _bleu_tokenizer(references: list[str]) -> str:
    """The usual one splits at spaces, so it scores about 0 in a language written without them."""
    text = "".join(references)
    for name, script in ("char", _OTHER_UNSPACED), ("zh", _IDEOGRAPH):
        if len(script.findall(text)) > len(text) / 10:
            return name
    return "13a"


def _write_translations(job: Job, translate: Translate, lines: Iterator[str]) -> None:
    path, count = job.run.path("translations.txt"), 0
    with writing.atomic_writer(path) as file:
        while chunk := list(itertools.islice(lines, _LINES_AT_ONCE)):
            file.writelines(
                f"{each.translation}\n".encode() for each in translate(chunk, "Translating")
            )
            count += len(chunk)
    logger.info(f"Wrote {count:,} lines to {path}.")
