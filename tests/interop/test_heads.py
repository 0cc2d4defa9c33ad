"""Each family's heads, on packed texts: transformers' logits and gradients, and its files."""

import numpy as np
import pytest
import tensorflow as tf
from test_hidden_states import WORDS, assert_same_layers, random_model

from bert import BertModel
from bert.batch import Examples, Labels, Shapes, make_batch
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.options import ModelOptions
from bert.checkpoints.start import find_start
from bert.nn.layers import Affine
from bert.ragged import Ragged, ranges
from bert.runtime.task import build_task
from bert.tasks.answering.network import SpanFinder
from bert.tasks.classification.network import ClassifierNetwork
from bert.tasks.masked_lm.network import MaskedLM
from bert.tasks.tagging.network import TaggerNetwork

pytestmark = pytest.mark.interop

HEADS = {
    "SequenceClassification": (ClassifierNetwork, "label"),
    "TokenClassification": (TaggerNetwork, "tag"),
    "QuestionAnswering": (SpanFinder, "span"),
    "MaskedLM": (MaskedLM, "masked_lm"),
}
# DeBERTa-v2 as first published, without buckets, and with the positions that v3 leaves out.
CONVOLVED = {"conv_kernel_size": 3, "conv_act": "gelu", "position_biased_input": True}
CONVOLVED |= {"position_buckets": -1, "max_relative_positions": 9, "type_vocab_size": 2}
LENGTHS = [27, 5, 14, 3, 9]


def their_logits(model, rows):
    """A text at a time."""
    import torch

    outputs = [model(torch.tensor(row[None]).long()) for row in rows]
    if "logits" in outputs[0]:
        return torch.cat([each.logits.flatten(0, -2) for each in outputs])
    return torch.cat([torch.cat([each.start_logits, each.end_logits]).T for each in outputs])


def our_step(folder, head, rows):
    """The task, its logits, random gradients for those, and the weights' that follow."""
    network, target = HEADS[head]
    start = find_start(ModelOptions(init_checkpoint=str(folder)))
    task = build_task(network, start.named_head(network.kind), start)
    counts = np.ones_like(rows.lengths) if target == "label" else rows.lengths
    targets = {target: Labels.at(Ragged.from_lengths(ranges(0, counts), counts))}
    batch = make_batch(Examples(rows, rows.with_values(0 * rows.values), targets), Shapes(4))
    assert len(batch.tokens.grid) < len(rows)
    batch = tf.nest.map_structure(lambda each: each if each is None else tf.constant(each), batch)
    with tf.GradientTape() as tape:
        logits = task(batch, precision="float32")[target]
        logits = (logits.sum() if isinstance(logits, Affine) else logits)[: counts.sum()]
    upstream = np.random.default_rng(0).normal(size=logits.shape).astype(np.float32)
    gradients = tape.gradient(logits, task.trained_weights(), tf.constant(upstream))
    return task, logits, upstream, {n: tf.convert_to_tensor(g) for n, g in gradients.items()}


def reopened(task, tensors, folder, like):
    arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    write_model(str(folder), task.model.config, arrays, task.head.stored(), {})
    model, report = type(like).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    assert model.config.architectures == [type(like).__name__]
    return model


def errors(folder, theirs, head, rows, scratch):
    """Of our logits, of our gradients beside each one's size, and of the saved model's logits."""
    import torch

    task, logits, upstream, gradients = our_step(folder, head, rows)
    expected = their_logits(theirs, rows)
    expected.backward(torch.tensor(upstream))
    ours = dict(reopened(task, gradients, scratch / "gradients", theirs).named_parameters())
    wanted = {name: weight.grad for name, weight in theirs.named_parameters()}
    least = 1e-3 * max(each.norm() for each in wanted.values())  # a key's bias has only rounding
    relative = [(ours[n] - each).norm() / max(each.norm(), least) for n, each in wanted.items()]
    again = their_logits(reopened(task, task.exported_weights(), scratch / "saved", theirs), rows)
    differences = (torch.tensor(logits.numpy()) - expected).abs(), (again - expected).abs()
    return differences[0].max().item(), max(relative).item(), differences[1].max().item()


def random_rows(lengths, words=WORDS):
    ids = np.random.default_rng(0).integers(5, words, sum(lengths), np.int32)
    return Ragged.from_lengths(ids, np.array(lengths))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", ["mpnet", "deberta-v2", "electra", "albert", "camembert"])
def test_logits_gradients_and_the_saved_model(tmp_path, family, head):
    theirs = random_model(family, tmp_path, head, num_hidden_layers=2 + 2 * (family == "albert"))
    assert max(errors(tmp_path, theirs, head, random_rows(LENGTHS), tmp_path)) < 1e-4


@pytest.mark.parametrize(
    ("family", "changes", "lengths"),
    [
        ("deberta-v2", CONVOLVED, LENGTHS),
        ("deberta-v2", {"max_position_embeddings": 512}, [1100, 300, 7]),
        ("mpnet", {}, [600, 300, 7]),
        ("electra", {"embedding_size": 16}, LENGTHS),
        ("albert", {"embedding_size": 16, "num_hidden_groups": 1}, LENGTHS),
    ],
)
def test_other_settings_and_long_rows(tmp_path, family, changes, lengths):
    head = "TokenClassification"
    theirs = random_model(family, tmp_path, head, num_hidden_layers=2, **changes)
    assert max(errors(tmp_path, theirs, head, random_rows(lengths), tmp_path)) < 1e-4


@pytest.mark.parametrize("family", ["deberta-v2", "electra"])
def test_an_encoder_that_was_saved_alone(tmp_path, family):
    theirs = random_model(family, tmp_path / "whole").base_model
    theirs.save_pretrained(tmp_path)
    ids = random_rows([12]).values[None]
    assert_same_layers(BertModel.from_pretrained(tmp_path), theirs, ids, np.ones_like(ids))
