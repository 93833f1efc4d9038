"""A pretrained sentiment classifier from Hugging Face: one compile for every batch and length."""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import crossfx

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME).eval()


def encode(sentences):
    return tokenizer(sentences, padding=True, return_tensors="pt", return_token_type_ids=False)


example = encode(["An example sentence.", "Another."])
dynamic = {name: {0: "batch", 1: "length"} for name in example}
compiled = crossfx.compile(crossfx.trace(model, example, dynamic=dynamic))

sentences = ["A warm and witty film.", "Two hours that I will never get back.", "Superb."]
inputs = encode(sentences)
with torch.no_grad():
    eager = model(**inputs).logits
logits = compiled(**inputs).logits
for sentence, ours, theirs in zip(sentences, logits.argmax(1), eager.argmax(1), strict=True):
    labels = model.config.id2label
    print(f"compiled {labels[int(ours)]}, eager {labels[int(theirs)]}: {sentence}")
torch.testing.assert_close(logits, eager, rtol=0, atol=1e-4 * eager.abs().max().item())
