"""Pretrained language models give eager's tokens, with their decoders replayed."""

import pytest
import torch

from launcher.torch import parallelize

transformers = pytest.importorskip("transformers")

MODELS = {
    "distilbert/distilgpt2": ("AutoModelForCausalLM", "The quickest way to learn a language is"),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", "translate English to German: The cat sleeps."),
}
WAYS = {
    "greedy": {"do_sample": False},
    "sampled": {"do_sample": True, "top_k": 20, "temperature": 0.8},
    "beams": {"do_sample": False, "num_beams": 3},
}


@pytest.fixture(scope="module", params=MODELS)
def pretrained(request):
    kind, prompt = MODELS[request.param]
    try:
        model = getattr(transformers, kind).from_pretrained(request.param)
        tokenizer = transformers.AutoTokenizer.from_pretrained(request.param)
    except OSError as error:
        pytest.skip(f"needs {request.param} from the Hugging Face hub: {str(error)[:80]}")
    return model.eval(), tokenizer(prompt, return_tensors="pt")


@pytest.mark.parametrize("way", WAYS)
def test_generation_gives_eagers_tokens(pretrained, way):
    model, inputs = pretrained
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "pad_token_id": 0, **WAYS[way]}
    fast = parallelize(model, mode="serial")
    # Recordings are paid for in time, so a busy machine needs more calls.
    for seed in range(60):
        if seed >= 6 and fast.stats.parts >= 10:
            break
        tokens = []
        for one in (fast, model):
            torch.manual_seed(seed)
            tokens.append(one.generate(**inputs, **options).tolist())
        assert tokens[0] == tokens[1]
    report = fast.generate.describe(**inputs, **options)
    assert fast.stats.parts >= 10 and f"{type(model).__name__} has been replayed" in report, report


@torch.no_grad()
def test_decoding_into_a_static_cache(device):
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config).to(device).eval()
    fast = parallelize(model)
    ours, theirs = (transformers.StaticCache(config, max_cache_len=20) for _ in range(2))
    for token in torch.randint(50, (20, 2, 1), device=device):
        got, wanted = fast(token, past_key_values=ours), model(token, past_key_values=theirs)
        torch.testing.assert_close(got.logits, wanted.logits, rtol=1e-4, atol=1e-4)
    # On the CPU, an index out of range has to raise before any write that follows it.
    assert device == "cpu" or fast.stats.replayed >= 10, fast.describe(token, past_key_values=ours)
