"""BERT and its optimizer as plain equations: padded rows, float64, and nothing from `bert`.

Weights are a dict under Google's tensor names, and a batch is a dict of the original's features.
"""

import json

import numpy as np
import tensorflow as tf

NOT_DECAYED = ("LayerNorm", "layer_norm", "bias")


def random_weights(config, labels=0, seed=0):
    """With the classifier's head or else both for pretraining. No bias is 0 and no gamma is 1."""
    width, inner, words = (config[f"{name}_size"] for name in ("hidden", "intermediate", "vocab"))
    shapes = {
        "bert/embeddings/word_embeddings": (words, width),
        "bert/embeddings/position_embeddings": (config["max_position_embeddings"], width),
        "bert/embeddings/token_type_embeddings": (config["type_vocab_size"], width),
    }
    dense, norms = {"bert/pooler/dense": (width, width)}, ["bert/embeddings"]
    for index in range(config["num_hidden_layers"]):
        layer = f"bert/encoder/layer_{index}"
        for name in ("self/query", "self/key", "self/value", "output/dense"):
            dense[f"{layer}/attention/{name}"] = (width, width)
        dense[f"{layer}/intermediate/dense"] = (width, inner)
        dense[f"{layer}/output/dense"] = (inner, width)
        norms += [f"{layer}/attention/output", f"{layer}/output"]
    head = "" if labels else "cls/seq_relationship/"
    shapes |= {f"{head}output_weights": (labels or 2, width), f"{head}output_bias": (labels or 2,)}
    if not labels:
        shapes["cls/predictions/output_bias"] = (words,)
        dense["cls/predictions/transform/dense"] = (width, width)
        norms.append("cls/predictions/transform")
    for name, shape in dense.items():
        shapes |= {f"{name}/kernel": shape, f"{name}/bias": shape[1:]}
    shapes |= {f"{name}/LayerNorm/{part}": (width,) for name in norms for part in ("gamma", "beta")}
    random = np.random.default_rng(seed)
    return {
        name: np.float32(random.normal(name.endswith("gamma"), 0.6 / width**0.5, shape))
        for name, shape in shapes.items()
    }


def save(folder, config, weights):
    """A folder like Google's releases, without the vocabulary."""
    prefix, names = str(folder / "bert_model.ckpt"), list(weights)
    tensors = [tf.constant(weights[name]) for name in names]
    slices = [""] * len(names)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)
    (folder / "bert_config.json").write_text(json.dumps(config))


def load(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def write_records(path, vocab_size, count, seed, length=16, predictions=4):
    """Random pretraining records in a file, and the same as a batch."""
    random, columns = np.random.default_rng(seed), np.arange(length)
    lengths = random.integers(length // 2 + 1, length + 1, (count, 1))
    real = columns < lengths
    masked = np.arange(predictions) < random.integers(1, predictions + 1, (count, 1))
    positions = [np.sort(random.choice(size, predictions, replace=False)) for (size,) in lengths]
    batch = {
        "input_ids": random.integers(5, vocab_size, real.shape) * real,
        "input_mask": real * 1,
        "segment_ids": (columns > lengths // 2) * real * 1,
        "masked_lm_positions": positions * masked,
        "masked_lm_ids": random.integers(5, 9, masked.shape) * masked,
        "masked_lm_weights": masked * 1.0,
        "next_sentence_labels": random.integers(2, size=(count, 1)),
    }
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in range(count):
            feature = {
                name: {"float_list" if "weights" in name else "int64_list": {"value": values[row]}}
                for name, values in batch.items()
            }
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    return batch


def precise(weights):
    return {name: tf.constant(np.asarray(value), tf.float64) for name, value in weights.items()}


def dense(weights, name, values):
    return values @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]


def standardize(values, epsilon=1e-12):
    mean, variance = tf.nn.moments(values, -1, keepdims=True)
    return (values - mean) / tf.sqrt(variance + epsilon)


def norm(weights, name, values):
    gamma, beta = (weights[f"{name}/LayerNorm/{part}"] for part in ("gamma", "beta"))
    return standardize(values) * gamma + beta


def gelu(values):
    return values * (1 + tf.tanh((2 / np.pi) ** 0.5 * (values + 0.044715 * values**3))) / 2


def attention(query, key, value, heads, visible, turn=lambda values: values):
    contexts = []
    for q, k, v in zip(*(tf.split(part, heads, -1) for part in (query, key, value)), strict=True):
        scores = tf.matmul(turn(q), turn(k), transpose_b=True) / q.shape[-1] ** 0.5
        contexts.append(tf.nn.softmax(scores - 10000.0 * (1 - visible)) @ v)
    return tf.concat(contexts, -1)


def encode(weights, config, batch):
    """The embeddings and each layer, and the pooled vector."""
    ids, visible = batch["input_ids"], batch["input_mask"][:, None, :]
    hidden = (
        tf.gather(weights["bert/embeddings/word_embeddings"], ids)
        + tf.gather(weights["bert/embeddings/token_type_embeddings"], batch["segment_ids"])
        + weights["bert/embeddings/position_embeddings"][: ids.shape[1]]
    )
    states = [norm(weights, "bert/embeddings", hidden)]
    for index in range(config["num_hidden_layers"]):
        layer, hidden = f"bert/encoder/layer_{index}", states[-1]
        names = (f"{layer}/attention/self/{part}" for part in ("query", "key", "value"))
        parts = (dense(weights, name, hidden) for name in names)
        context = attention(*parts, config["num_attention_heads"], visible)
        hidden += dense(weights, f"{layer}/attention/output/dense", context)
        hidden = norm(weights, f"{layer}/attention/output", hidden)
        wide = gelu(dense(weights, f"{layer}/intermediate/dense", hidden))
        hidden += dense(weights, f"{layer}/output/dense", wide)
        states.append(norm(weights, f"{layer}/output", hidden))
    return states, tf.tanh(dense(weights, "bert/pooler/dense", states[-1][:, 0]))


def encode_modern(weights, config, ids):
    """ModernBERT's last layer for one sequence. Google has no names for it, so these are ours."""
    positions = np.arange(len(ids))
    depth = config["hidden_size"] // config["num_attention_heads"]

    def scaled(name, values):
        return standardize(values) * weights[f"{name}/gamma"]

    hidden = scaled("embeddings/norm", tf.gather(weights["embeddings/words"], ids))
    for index in range(config["num_hidden_layers"]):
        block, is_local = f"blocks/{index}", index % config["global_attn_every_n_layers"]
        reach = config["local_attention"] // 2 if is_local else len(ids)
        base = config["local_rope_theta" if is_local else "global_rope_theta"]
        angles = np.outer(positions, base ** -(np.arange(0, depth, 2) / depth))

        def turn(values, angles=angles):
            turned = tf.complex(*tf.split(values, 2, -1)) * np.exp(1j * angles)
            return tf.concat([tf.math.real(turned), tf.math.imag(turned)], -1)

        normed = scaled(f"{block}/attention_norm", hidden) if index else hidden
        parts = tf.split(normed @ weights[f"{block}/attention/qkv/kernel"], 3, -1)
        visible = abs(positions[:, None] - positions) <= reach
        context = attention(*parts, config["num_attention_heads"], visible, turn)
        hidden += context @ weights[f"{block}/attention/output/kernel"]
        normed = scaled(f"{block}/feed_forward_norm", hidden)
        wide, gate = tf.split(normed @ weights[f"{block}/feed_forward/widen/kernel"], 2, -1)
        hidden += (gelu(wide) * gate) @ weights[f"{block}/feed_forward/narrow/kernel"]
    return scaled("final_norm", hidden)


def cross_entropy(logits, labels):
    return -tf.reduce_sum(tf.nn.log_softmax(logits) * np.eye(logits.shape[-1])[labels], -1)


def output(weights, prefix, pooled):
    matrix, bias = weights[f"{prefix}output_weights"], weights[f"{prefix}output_bias"]
    return tf.matmul(pooled, matrix, transpose_b=True) + bias


def classifier_scores(weights, config, batch):
    logits = output(weights, "", encode(weights, config, batch)[1])
    loss = tf.reduce_mean(cross_entropy(logits, batch["label_ids"]))
    return {"loss": loss, "probabilities": tf.nn.softmax(logits)}


def pretraining_scores(weights, config, batch):
    states, pooled = encode(weights, config, batch)
    hidden = tf.gather(states[-1], batch["masked_lm_positions"], batch_dims=1)
    hidden = gelu(dense(weights, "cls/predictions/transform/dense", hidden))
    hidden = norm(weights, "cls/predictions/transform", hidden)
    logits = hidden @ tf.transpose(weights["bert/embeddings/word_embeddings"])
    logits += weights["cls/predictions/output_bias"]
    words, shares = batch["masked_lm_ids"], batch["masked_lm_weights"]
    word_loss = tf.reduce_sum(cross_entropy(logits, words) * shares) / (shares.sum() + 1e-5)
    sentence_logits = output(weights, "cls/seq_relationship/", pooled)
    is_random = batch["next_sentence_labels"][:, 0]
    sentence_loss = tf.reduce_mean(cross_entropy(sentence_logits, is_random))
    return {
        "loss": word_loss + sentence_loss,
        "masked_lm_loss": word_loss,
        "masked_lm_accuracy": np.average(np.argmax(logits, -1) == words, weights=shares),
        "next_sentence_loss": sentence_loss,
        "next_sentence_accuracy": np.mean(np.argmax(sentence_logits, -1) == is_random),
    }


def gradients(loss_of, weights):
    """The loss, and its gradient for each weight."""
    weights = precise(weights)
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = loss_of(weights)
    found = tape.gradient(loss, weights, unconnected_gradients="zero")
    return float(loss), {name: tf.convert_to_tensor(each).numpy() for name, each in found.items()}


def learning_rate(step, peak, steps, warmup):
    return peak * (step / warmup if step < warmup else 1 - step / steps)


def train(loss_of, weights, peak, steps, warmup):
    """Each step's numbers, and the final weights with Adam's slots."""
    weights, lines = dict(weights), []
    means, variances = dict.fromkeys(weights, 0.0), dict.fromkeys(weights, 0.0)
    for step in range(steps):
        loss, found = gradients(loss_of, weights)
        size = np.sqrt(sum(np.sum(gradient**2) for gradient in found.values()))
        rate = learning_rate(step, peak, steps, warmup)
        lines.append({"step": step + 1, "loss": loss, "grad_norm": size, "learning_rate": rate})
        for name, gradient in found.items():
            gradient = gradient / max(size, 1)
            means[name] = 0.9 * means[name] + 0.1 * gradient
            variances[name] = 0.999 * variances[name] + 0.001 * gradient**2
            update = means[name] / (np.sqrt(variances[name]) + 1e-6)
            if not any(part in name for part in NOT_DECAYED):
                update += 0.01 * weights[name]
            weights[name] = weights[name] - rate * update
    weights |= {f"{name}/adam_m": mean for name, mean in means.items()}
    return lines, weights | {f"{name}/adam_v": variance for name, variance in variances.items()}


def assert_same_lines(lines, expected):
    """The numbers of `train`, in the lines of a metrics.jsonl."""
    for name in ("step", "loss", "grad_norm", "learning_rate"):
        ours, theirs = ([line[name] for line in each] for each in (lines, expected))
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, err_msg=name)


def assert_same_tensors(tensors, expected, tolerance):
    """Weights to within `tolerance`. Adam's slots are tiny, so theirs is relative."""
    assert tensors.keys() - {"global_step"} == expected.keys() - {"global_step"}
    for name, values in expected.items():
        close = 1e-3 * abs(values).max() if "/adam_" in name else tolerance
        if "key/bias/adam" not in name:  # softmax ignores that bias: its gradient is rounding error
            np.testing.assert_allclose(tensors[name], values, rtol=0, atol=close, err_msg=name)
