"""Which model families TGI loads. It is in maintenance mode, so these lists no longer grow.

They were read from the source, not run: `get_model` in server/text_generation_server/models/__init__.py of
TGI 3.3.7, and the causal language models of transformers 4.51.0, which its server/uv.lock pins.
"""

from servefit.catalog import Model

LAST_TGI = (3, 3, 7)
_OWN = """
    RefinedWeb RefinedWebModel baichuan bloom cohere dbrx deepseek_v2 deepseek_v3 falcon galactica gemma
    gemma2 gemma3 gemma3_text gpt2 gpt_bigcode gpt_neox gptj granite idefics idefics2 idefics3 llama llama4
    llava_next mamba mistral mixtral mllama mpt opt paligemma phi phi3 phimoe qwen2 qwen2_5_vl qwen2_vl
    santacoder starcoder2 t5
"""
# Loaded through transformers, with TGI's attention.
_SPLIT_OVER_GPUS = """
    code_llama cohere2 glm helium llama4_text olmo olmo2 phi4_multimodal qwen3 qwen3_moe
"""
_ON_ONE_GPU = """
    aria_text bamba bart bert bert-generation big_bird bigbird_pegasus biogpt blenderbot blenderbot-small
    camembert codegen cpmant ctrl data2vec-text diffllama electra emu3 ernie falcon_mamba fuyu git got_ocr2
    gpt-sw3 gpt_neo gpt_neox_japanese granitemoe granitemoeshared jamba jetmoe mamba2 marian mbart mega
    megatron-bert moshi musicgen musicgen_melody mvp nemotron olmoe open-llama openai-gpt pegasus persimmon
    plbart prophetnet qdqbert qwen2_moe recurrent_gemma reformer rembert roberta roberta-prelayernorm
    roc_bert roformer rwkv speech_to_text_2 stablelm transfo-xl trocr whisper xglm xlm xlm-prophetnet
    xlm-roberta xlm-roberta-xl xlnet xmod zamba zamba2
"""
OWN, ON_ONE_GPU = _OWN.split(), _ON_ONE_GPU.split()
KNOWN = {*OWN, *ON_ONE_GPU, *_SPLIT_OVER_GPUS.split()}


def brings_own_code(model: Model) -> bool:
    """Tells whether TGI loads the model only with the code in its repository."""
    classes = model.checkpoint.config.get("auto_map")
    return model.model_type not in KNOWN and isinstance(classes, dict) and "AutoModelForCausalLM" in classes


def why_tgi_cannot_load(model: Model, version: tuple[int, ...], gpus: int = 1) -> str | None:
    family, method = model.model_type, model.quantization and model.quantization.method
    if version > LAST_TGI:
        return None
    # Mistral's own format has no config.json, and calls every model `mistral`.
    if (family not in KNOWN and not brings_own_code(model)) or (family == "mistral" and model.experts):
        return f"TGI cannot load {model.name}, as it gets no new model families. Use vllm."
    if family not in OWN and method in ("awq", "gptq"):
        return f"TGI loads {family} models through transformers, and so not as {method}. Use vllm."
    if family in ON_ONE_GPU and gpus > 1:
        return f"TGI cannot split {family} models over GPUs. Use vllm, or one larger GPU."
    return None
