"""A post-norm model from `bert run_translation` as transformers' Marian, with the same weights.

Usage: python peer_marian.py MODEL_FOLDER SOURCE_FILE OUTPUT_FILE   (prints {who: sentences/s})
"""

import json
import sys
from pathlib import Path

import safetensors.torch
import torch
import transformers
from measuring import repeated

_PARTS = {
    "attention/qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention/output": ["self_attn.out_proj"],
    "attention_norm": ["self_attn_layer_norm"],
    "source_attention/query": ["encoder_attn.q_proj"],
    "source_attention/key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "source_attention/output": ["encoder_attn.out_proj"],
    "source_norm": ["encoder_attn_layer_norm"],
    "feed_forward/widen": ["fc1"],
    "feed_forward/narrow": ["fc2"],
    "feed_forward_norm": ["final_layer_norm"],
}


@torch.no_grad()
def load_marian(folder):
    ours = json.loads(Path(folder, "config.json").read_text())
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    width, sizes = ours["hidden_size"], {}
    for stack, layers in ("encoder", "num_hidden_layers"), ("decoder", "num_decoder_layers"):
        sizes[f"{stack}_layers"], sizes[f"{stack}_ffn_dim"] = (
            ours[layers],
            ours["intermediate_size"],
        )
        sizes[f"{stack}_attention_heads"] = ours["num_attention_heads"]
    config = transformers.MarianConfig(
        vocab_size=ours["vocab_size"],
        d_model=width,
        dropout=ours["hidden_dropout_prob"],
        activation_function="relu",
        scale_embedding=True,
        pad_token_id=tokenizer.pad_token_id,
        decoder_start_token_id=tokenizer.cls_token_id,
        eos_token_id=tokenizer.sep_token_id,
        forced_eos_token_id=None,
        **sizes,
    )
    network = transformers.MarianMTModel(config)
    weights = safetensors.torch.load_file(Path(folder, "model.safetensors"))
    network.model.shared.weight.copy_(weights.pop("embeddings/words"))
    network.final_logits_bias.copy_(weights.pop("generator/bias"))
    for name, weight in weights.items():
        stack, _, number, *part, leaf = name.split("/")
        theirs = _PARTS["/".join(part)]
        for layer, piece in zip(theirs, weight.chunk(len(theirs), -1), strict=True):
            own = "weight" if leaf in ("kernel", "gamma") else "bias"
            network.get_parameter(f"model.{stack}.layers.{number}.{layer}.{own}").copy_(piece.t())
    for stack in network.model.encoder, network.model.decoder:  # Marian has all its sines first
        table = stack.embed_positions.weight
        table.copy_(table.view(-1, 2, width // 2).transpose(1, 2).flatten(1).clone())
    return network, tokenizer


def main(folder, source, output):
    network, tokenizer = load_marian(folder)
    rows = [ids[1:] for ids in tokenizer(Path(source).read_text().splitlines())["input_ids"]]
    order, texts = sorted(range(len(rows)), key=lambda n: len(rows[n])), {}

    def translate(size):
        for start in range(0, len(rows), size):
            own = order[start : start + size]
            batch = tokenizer.pad({"input_ids": [rows[n] for n in own]}, return_tensors="pt")
            limit = 2 * batch["input_ids"].shape[1] + 10
            found = network.generate(
                **batch, num_beams=5, early_stopping=True, max_new_tokens=limit
            )
            texts.update(
                zip(own, tokenizer.batch_decode(found, skip_special_tokens=True), strict=True)
            )

    network.eval()
    with torch.inference_mode():
        by_size = {n: repeated(lambda n=n: translate(n), len(rows), 1)[0] for n in (32, 128)}
        best = max(by_size, key=by_size.get)
        rates = [by_size[best], *repeated(lambda: translate(best), len(rows), 1)]
    Path(output).write_text("".join(f"{texts[n]}\n" for n in range(len(rows))))
    print(json.dumps([(f"transformers' Marian, batches of {best}", rates)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
