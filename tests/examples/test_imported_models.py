import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from export.tools import build, run
from onnx_files import required, write_model

CLASSIFY = Path(__file__).parents[2] / "examples" / "classify.c"
ENCODER = """
encoder (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
    => (float[b, n, 2] last_hidden_state) {
    last_hidden_state = Gather(table, input_ids)
}"""
CLASSIFIER = """
classifier (float[1, 3, 16, 16] images) => (float[1, 6] scores) {
    convolved = Conv<strides = [2, 2]>(images, filter)
    active = Relu(convolved)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    scores = Gemm(flat, matrix, bias)
}"""


def test_similarity_ranks_sentences_of_any_length_by_cosine(run_example, tmp_path):
    tokenizers = required("tokenizers")
    vectors = {"[PAD]": [50, -70], "east": [1, 0], "north": [0, 1], "west": [-1, 0]}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(vectors, range(4)))))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    table = np.array(list(vectors.values()), np.float32)
    write_model(tmp_path / "onnx" / "model.onnx", ENCODER, {"table": table})

    printed = run_example("similarity.py", "east", "west", "north east", "--folder", tmp_path)
    assert printed.out == "east\n 0.707  north east\n-1.000  west\n"


def test_a_fine_tuned_classifier_gives_the_same_answer_in_c(run_example, tmp_path):
    random = np.random.default_rng(0)
    shapes = {"filter": (8, 3, 3, 3), "matrix": (8, 6), "bias": (6,)}
    weights = {name: 0.3 * random.standard_normal(s, np.float32) for name, s in shapes.items()}
    model = write_model(tmp_path / "classifier.onnx", CLASSIFIER, weights)

    printed = run_example("fine_tune.py", model, "--size", 16, "--rate", 0.03, "--steps", 100).out
    assert float(re.search(r"held-out images: ([\d.]+)%", printed)[1]) >= 90
    out = tmp_path / "out"
    program = build(out, CLASSIFY.read_text(), out / "classifier.o")
    answer = run(program, input=(out / "sample.rgb").read_bytes()).decode()
    assert printed.endswith(f"should print {answer}")
    assert subprocess.run([program], input=b"short", capture_output=True).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fine_tune.py", "absent.onnx"], "error: cannot load absent.onnx"),
        (["similarity.py", "--folder", "absent"], "error: cannot read absent/tokenizer.json"),
        (["similarity.py", "alone"], "at least two sentences"),
    ],
)
def test_bad_input_gets_one_line(run_example, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_example(*arguments)
