"""The encoder-decoder against `torch.nn.Transformer`, with the same weights."""

import numpy as np
import pytest

from bert import BertConfig, EncoderDecoder
from bert.nn.layers import named_weights

pytestmark = pytest.mark.interop

WIDTH, WORDS = 32, 50


def torch_weights(ours, stack, layers):
    norms = ["attention_norm", *["source_norm"] * (stack == "decoder"), "feed_forward_norm"]
    for n in range(layers):
        block = {k.removeprefix(f"{stack}/blocks/{n}/"): v for k, v in ours.items()}
        pairs = {"linear1.": ["feed_forward/widen"], "linear2.": ["feed_forward/narrow"]}
        pairs |= {
            "self_attn.in_proj_": ["attention/qkv"],
            "self_attn.out_proj.": ["attention/output"],
        }
        if stack == "decoder":
            pairs["multihead_attn.in_proj_"] = [
                "source_attention/query",
                "source_attention/key_value",
            ]
            pairs["multihead_attn.out_proj."] = ["source_attention/output"]
        for theirs, parts in pairs.items():
            for name, leaf in ("weight", "kernel"), ("bias", "bias"):
                joined = np.concatenate([block[f"{part}/{leaf}"].T for part in parts])
                yield f"{stack}.layers.{n}.{theirs}{name}", joined
        for number, norm in enumerate(norms, start=1):
            yield f"{stack}.layers.{n}.norm{number}.weight", block[f"{norm}/gamma"]
            yield f"{stack}.layers.{n}.norm{number}.bias", block[f"{norm}/beta"]
    if f"{stack}/final_norm/gamma" in ours:
        yield f"{stack}.norm.weight", ours[f"{stack}/final_norm/gamma"]
        yield f"{stack}.norm.bias", ours[f"{stack}/final_norm/beta"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("norm_first", [False, True])
def test_both_placements_match(norm_first):
    import torch

    sizes = {"hidden_size": WIDTH, "num_attention_heads": 4, "intermediate_size": 48}
    layers = {"num_hidden_layers": 2, "num_decoder_layers": 3}
    model = EncoderDecoder(BertConfig.transformer(WORDS, norm_first=norm_first, **sizes, **layers))
    random, ours = np.random.default_rng(0), {}
    for name, weight in named_weights(model):
        ours[name] = random.normal(name.endswith("gamma"), 0.15, weight.shape).astype("f")
        weight.assign(ours[name])
    settings = {"layer_norm_eps": 1e-6, "batch_first": True, "norm_first": norm_first}
    reference = torch.nn.Transformer(WIDTH, 4, 2, 3, 48, dropout=0.0, **settings)
    if not norm_first:
        reference.encoder.norm = reference.decoder.norm = None
    stored = dict([*torch_weights(ours, "encoder", 2), *torch_weights(ours, "decoder", 3)])
    reference.load_state_dict({name: torch.tensor(value) for name, value in stored.items()})

    source, target = random.integers(WORDS, size=(3, 9)), random.integers(WORDS, size=(3, 7))
    source_mask, target_mask = np.arange(9) < [[9], [4], [1]], np.arange(7) < [[2], [7], [5]]
    angles = np.arange(9)[:, None] / 10000 ** (np.arange(0, WIDTH, 2) / WIDTH)
    positions = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(9, WIDTH)
    table = ours["embeddings/words"]
    states = reference(
        *(
            torch.tensor(table[x] * WIDTH**0.5 + positions[: x.shape[1]]).float()
            for x in (source, target)
        ),
        tgt_mask=torch.tensor(~np.tri(7, dtype=bool)),
        src_key_padding_mask=torch.tensor(~source_mask),
        memory_key_padding_mask=torch.tensor(~source_mask),
    ).detach()
    expected = torch.log_softmax(
        states @ torch.tensor(table).T + torch.tensor(ours["generator/bias"]), -1
    )

    decoded = model.decode(model.encode(source, source_mask), source_mask, target, target_mask)
    for actual, wanted in (decoded, states), (model.generator(decoded), expected):
        difference = np.abs(actual.numpy() - wanted.numpy())[target_mask].max()
        print(f"norm_first={norm_first}: {difference:.1e}")
        assert difference < 1e-5
