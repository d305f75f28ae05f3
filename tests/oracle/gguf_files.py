"""Writes data/gguf.json: what the gguf and sentencepiece packages make of support/gguf_cases.py.

Run from tests/: python -m oracle.gguf_files. It needs gguf, sentencepiece and protobuf.
"""

import json
import tempfile
from pathlib import Path

import gguf
import numpy as np
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from support import gguf_cases as cases
from support import gguf_files as files
from support import tiny, tokenizer_cases
from support.paths import DATA


def rows_of(tensor):
    return np.frombuffer(tensor[2], np.uint8).reshape(tensor[1][0], -1)


def decoded(tensor):
    return gguf.quants.dequantize(rows_of(tensor), gguf.GGMLQuantizationType(tensor[0]))


def encoded(kind):
    number = gguf.GGMLQuantizationType[kind]
    return gguf.quants.dequantize(gguf.quants.quantize(cases.to_quantise(), number), number)


def written(keys, tensors):
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder) / "a", keys.pop("general.architecture"))
        for name, value in keys.items():
            kind = gguf.GGUFValueType(files.encode_value(value)[0])
            writer.add_key_value(name, value.tolist() if hasattr(value, "tolist") else value, kind)
        for name, tensor in tensors.items():
            writer.add_tensor(name, rows_of(tensor), raw_dtype=gguf.GGMLQuantizationType[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return (Path(folder) / "a").read_bytes()


def check_names():
    for family in ["llama", "qwen2", "qwen3", "smollm3", "mistral3", "phi3", "granite"]:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], 2)
        config = tiny.BASE | {"model_type": family, "attention_bias": True, "mlp_bias": True}
        for name, _ in tiny.shapes(config):
            assert files.tensor_name(name) == names.get_name(name, [".weight", ".bias"])


def tokenised(scoring, prefix):
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.normalizer_spec.add_dummy_prefix = prefix
    model.normalizer_spec.remove_extra_whitespaces = False
    document = json.loads((DATA / "tokenizer/llama2/tokenizer.json").read_bytes())
    for spelling, score, kind in cases.pieces(document, scoring):
        model.pieces.add(piece=spelling, score=score, type=kind)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    return tokenizer_cases.digest_all(lambda text: pieces.encode(cases.plain(text)), pieces.decode)


def main():
    check_names()
    record = {
        "sample": cases.digest(written(*cases.sample())),
        "decoded": {k: cases.digest(decoded(cases.stored(k)).tobytes()) for k in files.TYPES},
        "encoded": {k: cases.digest(encoded(k).tobytes()) for k in ["Q8_0", "Q4_0"]},
        "types": {k.name: k.value for k in gguf.GGMLQuantizationType if k.name not in files.TYPES},
        "pieces": {name: tokenised(name, prefix) for name, prefix in cases.SCORINGS.items()},
    }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in record.items())
    (DATA / "gguf.json").write_text("{\n" + lines + "\n}\n")


if __name__ == "__main__":
    main()
