"""Writes a preset's files as vLLM needs them.

A preset holds only the keys that decide memory. vLLM wants some more, which get their usual values here.
"""

import copy
import json

from servefit.catalog.releases import releases_of

# These come with their own code or in Mistral's format, and vLLM then reads them as DeepSeek V3.
AS_DEEPSEEK = {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"}
BY_MODEL_TYPE = {
    "deepseek_v2": {"n_group": 1, "topk_group": 1},
    "gemma3": {"architectures": ["Gemma3ForConditionalGeneration"]},
    "kimi_k2": AS_DEEPSEEK,
    "llama4": {"architectures": ["Llama4ForConditionalGeneration"], "rope_theta": 500000},
    "mimo_v2_flash": {"layernorm_epsilon": 1e-5},
    "mistral4": AS_DEEPSEEK,
    "step3p5": {"use_moe_router_bias": True},
}
BY_QUANTIZATION = {
    "awq": {"bits": 4, "group_size": 128, "zero_point": True},
    "gptq": {"group_size": 128, "desc_act": False, "sym": True},
    "fp8": {"activation_scheme": "dynamic"},
    "fbgemm_fp8": {"modules_to_not_convert": []},
    "modelopt": {"ignore": []},
}
NESTED_TEXT_TYPES = {"gemma3": "gemma3_text", "llama4": "llama4_text", "mistral3": "mistral"}


def write_preset(model, folder):
    config = copy.deepcopy(dict(model.checkpoint.config))
    text = config.get("text_config", config)
    text |= BY_MODEL_TYPE.get(text.get("model_type"), {})
    if model.model_type == "mistral" and model.experts:
        config |= AS_DEEPSEEK | {"n_routed_experts": model.experts.count}
    if model.model_type == "gemma4_unified":
        config["audio_config"] = None  # vLLM would size its step only with the audio processor's files
    config.setdefault("architectures", [(known := releases_of(model)) and known.architecture])
    files = copy.deepcopy(dict(model.checkpoint.beside))
    for each in files.get("modules.json", []):
        each["path"] = "."
    if "hf_quant_config.json" in files:
        files["hf_quant_config.json"]["quantization"] |= {"exclude_modules": [], "group_size": 16}
        files["hf_quant_config.json"]["producer"] = {"name": "modelopt"}
    if quantization := config.get("quantization_config") or text.get("quantization_config"):
        _complete_quantization(quantization, model)
    if text is config and (text_type := NESTED_TEXT_TYPES.get(model.model_type)):
        outer = {
            key: config.pop(key)
            for key in ("architectures", "model_type", "quantization_config")
            if key in config
        }
        config = outer | {
            "torch_dtype": config["torch_dtype"],
            "text_config": config | {"model_type": text_type},
        }
    folder.mkdir()
    for name, content in {"config.json": config, **files}.items():
        (folder / name).write_text(json.dumps(content))


def _complete_quantization(quantization, model):
    quantization |= BY_QUANTIZATION.get(quantization["quant_method"], {}) | quantization
    if quantization["quant_method"] == "gptq" and model.experts:  # only the routed experts are quantized
        quantization["dynamic"] = {f"-:.*{part}.*": {} for part in ("attn", "shared_expert", "visual")}
    if scheme := quantization.get("kv_cache_scheme"):
        scheme["dynamic"] = False
    for group in quantization.get("config_groups", {}).values():
        group["targets"] = ["Linear"]
        weights = group["weights"]
        weights.setdefault("strategy", "tensor_group" if weights.get("group_size") else "channel")
        if weights["num_bits"] == 8:
            inputs = {"num_bits": 8, "type": weights["type"], "strategy": "token", "dynamic": True}
            group["input_activations"] = inputs
    if quantization.get("quant_algo") == "MIXED_PRECISION":
        parts = {"self_attn.o_proj": {"quant_algo": "FP8"}, "mlp.down_proj": {"quant_algo": "NVFP4"}}
        quantization["quantized_layers"] = {
            f"model.language_model.layers.{layer}.{part}": scheme | {"group_size": 16}
            for layer in range(model.layers)
            for part, scheme in parts.items()
        }
