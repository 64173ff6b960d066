"""The image and audio encoders of a multimodal model."""

from servefit.catalog.config import Config, section
from servefit.catalog.families import Family
from servefit.catalog.model import Encoders

USUAL_MERGE = 2  # patches along each side of a token
LARGEST_DYNAMIC_IMAGE = 16384  # tokens, as in Qwen's image processors
# Keys that show a model to take images, where its config has no vision_config.
IMAGE_KEYS = ("visual", "img_processor", "embd_layer", "mm_vision_tower", "vision_tower", "vit_config")
USUAL_HIDDEN = 1280  # of ViT-H, which is as wide as most encoders or wider


def _number(config: Config, *keys: str, default: int = 0) -> int:
    """Returns the first of `keys` that is a usable number. An odd encoder does not make a model unreadable."""
    values = (config.get(key) for key in keys)
    return next((value for value in values if type(value) is int and 0 < value < 2**20), default)


def _shape(config: Config) -> tuple[int, int, int]:
    """Returns an encoder's hidden size, MLP width and parameters."""
    hidden = _number(config, "embed_dim", "vt_hidden_size", "hidden_size", "d_model", "width")
    width = _number(
        config, "intermediate_size", "vt_intermediate_size", "encoder_ffn_dim", default=4 * hidden
    )
    layers = _number(config, "num_hidden_layers", "vt_num_hidden_layers", "depth", "encoder_layers", "layers")
    return hidden, width, layers * hidden * (4 * hidden + 2 * width)


def read_encoders(config: Config, family: Family) -> Encoders | None:
    vision, audio = section(config, "vision_config"), section(config, "audio_config")
    takes_images = bool(vision) or any(map(config.get, IMAGE_KEYS))
    if not takes_images and not audio:
        return None
    hidden, width, parameters = _shape(vision)
    assumed = False
    if takes_images and family.encodes_images and not hidden:  # its start-up peak must still be counted
        stated = _number(config, "vit_hidden_size", "vision_hidden_size", "mm_hidden_size")
        hidden, assumed = stated or USUAL_HIDDEN, not stated
        width = 4 * hidden
    merge = _number({**config, **vision}, "spatial_merge_size", "merge_size", "pooling_kernel_size")
    patches = (_number(vision, "image_size") // _number(vision, "patch_size", default=14)) ** 2
    tokens = _number(config, "mm_tokens_per_image", "vision_soft_tokens_per_image")
    per_token = max(1, patches // tokens) if patches and tokens else (merge or USUAL_MERGE) ** 2
    item_tokens = tokens or patches // per_token or (LARGEST_DYNAMIC_IMAGE if hidden else 0)
    bidirectional = family.bidirectional_images or config.get("use_bidirectional_attention") == "vision"
    return Encoders(
        parameters=parameters + _shape(audio)[2],
        hidden=hidden,
        mlp_width=width,
        patches_per_token=per_token,
        item_tokens=item_tokens,
        whole_item_tokens=max(item_tokens, family.video_tokens) if bidirectional else 0,
        assumed=assumed,
    )
