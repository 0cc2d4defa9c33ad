"""Reads a report back with the standard library's parser, and makes one from awkward text."""

import collections
from html.parser import HTMLParser

import numpy as np

from bert.checkpoints.head import Head
from bert.report.blocks import Cards, Estimate, Listing, Mark
from bert.report.charts import curves, read_series
from bert.report.page import render
from bert.tables.rows import Rows
from bert.tasks.classification.report import classifier_findings

MARKUP = """</title></style>"'><script>document.title=1</script><img src=x><x-y z="1">&lt;{{7*7}}"""
CHINESE = [
    "余额查询",
    "转账失败但是已经扣款",
    "信用卡挂失与补办的手续费是多少以及需要多长时间",
    "汇率",
]


class Page(HTMLParser):
    """`sections` has, under each title, the rows or cards as lists of their cells' texts."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = collections.Counter(), set(), ""
        self.sections = {}
        self._rows, self._open = [], None
        self.feed(html.decode() if isinstance(html, bytes) else html.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= {name for name, _ in attributes}
        if tag in ("tr", "dl"):
            self._rows.append([])
        if tag in ("td", "th", "dt", "dd"):
            self._rows[-1].append("")
        if tag in ("h3", "td", "th", "dt", "dd"):
            self._open = tag

    def handle_endtag(self, tag):
        if tag in (self._open, "tr"):
            self._open = None

    def handle_data(self, data):
        self.text += data
        if self._open == "h3":
            self._rows = self.sections[data] = []
        elif self._open:
            self._rows[-1][-1] += data

    def cards(self, title):
        return [dict(zip(row[::2], row[1::2], strict=True)) for row in self.sections[title]]


def classified(labels, count, text="text", seed=0):
    """A head, its rows, and random scores that are right more often than not."""
    random = np.random.default_rng(seed)
    truth = random.integers(len(labels), size=count)
    scores = random.random((count, len(labels)), np.float32)
    scores[np.arange(count), truth] += random.random(count) < 0.7
    texts = [f"{text} {row}" for row in range(count)]
    rows = Rows(text, list(range(2, count + 2)), texts, labels=[labels[i] for i in truth])
    head = Head("classifier", tuple(labels), "single_label")
    return head, rows, scores / scores.sum(axis=1, keepdims=True)


def page_of(text, labels):
    """With `text` in every place where a user's words can appear."""
    findings = classifier_findings(*classified(labels, 300, text))
    findings.append(Cards(text, [{text: [text, Mark(text, False, text)]}], text))
    estimate = Estimate(-0.1234, "-0.0123 to 0.0456")
    row = {"Model": "TF-IDF with ridge regression", **dict.fromkeys("abc", estimate)}
    findings.append(Listing("Scores", [row], [text, text]))
    lines = [{"step": step, "loss": 1 / step, f"eval_{text}": step} for step in (1, 2, 3)]
    sections = {"Results": findings, "Training": curves(read_series(lines), 2)}
    return render(text, text, {text: estimate}, sections)
