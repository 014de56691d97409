"""A real, very small language model served on loopback. It tests plumbing, never quality.

Import the `local_model` fixture into a test module, or use `with serve() as model:`. The first use installs
llama.cpp from conda-forge, downloads SmolLM2-135M-Instruct and converts it, all under ~/.cache.
"""

import fcntl
import http.client
import importlib.util
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labwarden-tests"
CONTEXT_TOKENS = 8192


class Unavailable(Exception):
    """The model cannot be provided on this machine."""


@dataclass(frozen=True)
class LocalModel:
    base_url: str
    name: str = "smollm2-135m-instruct"

    @property
    def spec(self):
        """The model's name for pydantic-ai, in a process that has `environment`."""
        return f"openai-chat:{self.name}"

    @property
    def environment(self):
        return {"OPENAI_BASE_URL": self.base_url, "OPENAI_API_KEY": "unused", "NO_PROXY": "127.0.0.1"}

    def pydantic_ai(self):
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIChatModel(self.name, provider=OpenAIProvider(base_url=self.base_url, api_key="unused"))


@pytest.fixture(scope="session")
def local_model():
    try:
        with serve() as model:
            yield model
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(f"No local model: {reason}")


@contextmanager
def serve():
    """Each caller gets a server of its own, so parallel test workers share only the files."""
    server, weights = provision()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [server, "--model", weights, "--host", "127.0.0.1", "--port", str(port), "--jinja"]
    command += ["--ctx-size", str(CONTEXT_TOKENS), "--parallel", "1", "--threads", "1", "--temp", "0"]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 120
            while not _is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise Unavailable(f"llama-server did not start: {log.read()[-600:].decode(errors='replace')}")
                time.sleep(0.1)
            yield LocalModel(f"http://127.0.0.1:{port}/v1")
        finally:
            process.kill()
            process.wait()


def provision():
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _server(), _weights()


def _is_healthy(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def _run(what, *command, env=None):
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    if done.returncode:
        raise Unavailable(f"could not {what}: {(done.stderr or done.stdout)[-600:]}")


def _server():
    if found := shutil.which("llama-server"):
        return found
    prefix = CACHE / "llama.cpp"
    if not (prefix / "installed").exists():
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if installer is None:
            raise Unavailable("put llama-server or micromamba on PATH")
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ("--override-channels", "-c", "conda-forge")
        _run("install llama.cpp", installer, "create", "-y", "-q", "-p", prefix, *channel, "llama.cpp=*=cpu*")
        (prefix / "installed").touch()
    return prefix / "bin" / "llama-server"


def _weights():
    weights = CACHE / "smollm2-135m-instruct-f32.gguf"  # a third faster on a CPU than half precision
    if not weights.exists():
        # The converter's packages go beside the weights, so the environment under test stays as it is.
        tools, partial = CACHE / f"converter-{sys.implementation.cache_tag}", weights.with_suffix(".partial")
        install = [sys.executable, "-m", "pip", "install"]
        if not importlib.util.find_spec("pip") and shutil.which("uv"):
            install = ["uv", "pip", "install", "--python", sys.executable]
        _run("install the converter", *install, "-q", "--target", tools, "gguf", "huggingface-hub")
        _run("fetch the model", sys.executable, __file__, partial, env=os.environ | {"PYTHONPATH": str(tools)})
        partial.rename(weights)
    return weights


def _convert(target):
    import gguf
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=files))
    config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in files[:3])
    layers, heads, shared_heads = (
        config[key] for key in ("num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in _tensors(folder / "model.safetensors"):
        if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
            # The checkpoint keeps the two halves of each rotary pair apart; llama.cpp wants them adjacent.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).transpose(0, 2, 1, 3).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    """NumPy has no bfloat16, but one is the upper half of a float32."""
    import numpy as np

    data = path.read_bytes()
    (header_size,) = struct.unpack_from("<Q", data)
    for name, entry in json.loads(data[8 : 8 + header_size]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            start, end = entry["data_offsets"]
            halves = np.frombuffer(data, "<u2", (end - start) // 2, 8 + header_size + start)
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


if __name__ == "__main__":
    _convert(Path(sys.argv[1]))
