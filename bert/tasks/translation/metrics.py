"""BLEU and chrF, by sacreBLEU, with a tokenizer that suits the references' script."""

import re
from collections.abc import Sequence

import sacrebleu

from bert.text.characters import UNSPACED

_IDEOGRAPH, _OTHER_UNSPACED = re.compile("[\u4e00-\u9fff]"), re.compile(f"[{UNSPACED}]")


class Measures:
    """The references are tokenized once, for all the evaluations of a run."""

    def __init__(self, references: Sequence[str]) -> None:
        tokenizer = bleu_tokenizer(references)
        self._by_name = {
            "bleu": sacrebleu.BLEU(tokenize=tokenizer, force=True, references=[references]),
            "chrf": sacrebleu.CHRF(references=[references]),
        }

    def scores(self, answers: Sequence[str]) -> dict[str, float]:
        return {n: each.corpus_score(answers, None).score for n, each in self._by_name.items()}

    def signatures(self) -> dict[str, str]:
        return {name: str(each.get_signature()) for name, each in self._by_name.items()}


def sentence_scores(answers: Sequence[str], references: Sequence[str]) -> list[float]:
    """chrF, since BLEU is mostly zero for a single sentence."""
    chrf = sacrebleu.CHRF()
    return [chrf.sentence_score(a, [r]).score for a, r in zip(answers, references, strict=True)]


def bleu_tokenizer(references: Sequence[str]) -> str:
    """The usual one splits at spaces, so it scores about 0 in a language written without them."""
    text = "".join(references)
    for name, script in ("char", _OTHER_UNSPACED), ("zh", _IDEOGRAPH):
        if len(script.findall(text)) > len(text) / 10:
            return name
    return "13a"
