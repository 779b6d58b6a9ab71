"""Does a linear probe beat k-NN on a sentence encoder's vectors? `python probe_encoder.py sentences.csv`.

The file has the columns `text` and `label`. This needs a service at $BEATKNN_URL, a token in $BEATKNN_TOKEN, and
`pip install huggingface-hub onnxruntime tokenizers`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from beatknn.client import Client

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 64


def encode(texts):
    """One vector for each text: the mean over its tokens, scaled to length 1. Any encoder can take this one's place."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()
    sums = []
    for start in range(0, len(texts), BATCH):
        batch = tokenizer.encode_batch(texts[start : start + BATCH])
        ids, mask = np.array([text.ids for text in batch]), np.array([text.attention_mask for text in batch])
        tokens = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
        sums.append(tokens.sum(axis=1, where=mask[..., None] == 1))
    return normalize(np.concatenate(sums))


def probe(client, sentences_file, encode=encode):
    sentences = pd.read_csv(sentences_file, dtype=str, keep_default_na=False)
    vectors_file = Path(sentences_file).with_suffix(".npz")
    # Labels as plain text: an array of Python objects would be a pickle, which the service refuses.
    np.savez(vectors_file, X=encode(sentences["text"].tolist()), y=sentences["label"].to_numpy(str))
    dataset = client.upload(vectors_file, task="classification", references=False)
    linear_probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return client.evaluate(linear_probe, dataset["id"], "Linear probe")


if __name__ == "__main__":
    with Client() as client:
        print(probe(client, sys.argv[1])["summary"])
