"""Writes what the tests of lockstep-gpt compare with, using Hugging Face's GPT-2 and tokenizers.

Usage: make_gpt.py DISTILGPT2_FOLDER. It also needs the package transformers. It makes the folder
tiny-gpt2 beside it, whose weights are random.
"""

import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from reference_file import write_reference
from tokenizers import ByteLevelBPETokenizer
from torch.nn.functional import cross_entropy
from torch.utils.data import DistributedSampler, TensorDataset
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

TINY = Path(__file__).with_name("tiny-gpt2")
NO_DROPOUT = {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}
SQUARES = "".join(f"{n} squared is {n * n}, café.\n" for n in range(120))
MIXED = (
    "The ranks' weights aren't equal; we'll see if they've drifted, and I'M sure it's 1e-3.\n"
    "Zwölf große Vögel flogen über die Straße. Où est passé l'été ? ¿Cuántos años tienes?\n"
    "Кошка спит на тёплом окне. Η θάλασσα είναι ήσυχη. הילד קורא ספר. الشمس مشرقة ١٢٣\n"  # noqa: RUF001
    "今天的天气很好。猫が机の下で寝ています。오늘은 비가 옵니다. बच्चे बाहर खेल रहे हैं। ฝนตกหนัก\n"
    "\U0001f469\u200d\U0001f52c\U0001f680 e\u0301 ½ x² Ⅷ a\u00a0b\u3000c\u180e d\x85e\x1f f\n"
    "def f(x):\n\tif x:\r\n        return   [1,22,333]  \n\n\n"
    "One end.<|endoftext|> Another <|endoftext|><|endoftext|>\n<|endoftext| aaaaaaa!!!!!   "
)


def as_bytes(text):
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def losses_of(model, tokens, context, batch, lr, steps):
    """Trains as lockstep-gpt does if the last tenth is held out, and returns each step's loss."""
    windows = torch.tensor(tokens[: -(len(tokens) // 10)]).unfold(0, context + 1, context)
    sampler = DistributedSampler(TensorDataset(windows), 1, 0)
    order = []
    for epoch in range(steps):
        sampler.set_epoch(epoch)
        order += list(sampler)
    warmup = steps // 20

    def factor(step):
        if step < warmup:
            return (step + 1) / (warmup + 1)
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    optimizer = torch.optim.AdamW(model.train().parameters(), lr=lr)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    losses = []
    for rows in torch.tensor(order).split(batch)[:steps]:
        optimizer.zero_grad()
        logits = model(windows[rows, :-1]).logits
        loss = cross_entropy(logits.flatten(0, 1), windows[rows, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def character_losses():
    alphabet = sorted(set(SQUARES))
    sizes = {"n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(alphabet), **sizes, **NO_DROPOUT))
    # The matrices are drawn in the order of the parameters, and in nn.Linear's layout.
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            target = weight.data.T if ".h." in name else weight.data
            deviation = 0.02 / math.sqrt(2 * sizes["n_layer"]) if "c_proj" in name else 0.02
            target.copy_(torch.empty(target.shape).normal_(0, deviation))
    return losses_of(model, [alphabet.index(c) for c in SQUARES], 16, 8, 3e-3, 60)


def write_tiny_folder():
    TINY.mkdir(exist_ok=True)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([MIXED, SQUARES], 400, special_tokens=["<|endoftext|>"])
    tokenizer.save_model(str(TINY))
    tokenizer.save(str(TINY / "tokenizer.json"), pretty=False)
    sizes = {"n_positions": 32, "n_embd": 12, "n_layer": 2, "n_head": 3, "n_inner": 20}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=400, bos_token_id=0, eos_token_id=0, **sizes))
    torch.manual_seed(1)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape)
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        for name in ("config.json", "model.safetensors"):
            (TINY / name).write_bytes(Path(folder, name).read_bytes())


def pretrained_values(folder, stride):
    """Only every `stride`th logit of each position is kept, so that the file stays small."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = GPT2LMHeadModel.from_pretrained(folder, **NO_DROPOUT).eval()
    ids = torch.tensor(tokenizer.encode(MIXED))
    greedy = tokenizer.encode("The ranks")
    with torch.no_grad():
        logits = model(ids[None, :24]).logits[0, :, ::stride]
        for _ in range(12):
            greedy.append(int(model(torch.tensor([greedy])).logits[0, -1].argmax()))
    return {
        "ids": ids.int(),
        "logits": logits,
        "greedy": as_bytes(tokenizer.decode(greedy)),
        "losses": losses_of(model, tokenizer.encode(SQUARES), 16, 3, 1e-4, 10),
    }


def main():
    torch.manual_seed(0)
    write_tiny_folder()
    values = {
        "squares": as_bytes(SQUARES),
        "mixed": as_bytes(MIXED),
        "characters/losses": character_losses(),
    }
    for name, folder, stride in (("tiny-gpt2", TINY, 7), ("distilgpt2", sys.argv[1], 499)):
        values |= {f"{name}/{k}": v for k, v in pretrained_values(folder, stride).items()}
    write_reference("gpt", values)


if __name__ == "__main__":
    main()
