"""What turns a datasheet's peaks into a server's speed. docs/development.md says how the values were found."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Those that scripts/tune_speed.py fits to measurements. Times are in seconds."""

    bandwidth_share: float  # of the memory's bandwidth for weights, and of NVLink's
    cache_share: float  # of the memory's bandwidth for the KV cache
    pcie_share: float  # of one link's bandwidth, which all the GPUs share
    compute_share: float  # of the 16-bit peak
    attention_share: float
    fp8_factor: float  # on the 8-bit peak
    unpacking_factor: float  # on compute with weights that are first widened to 16 bits
    hopper_unpacking_factor: float  # the same where the peak needs instructions that those kernels do not use
    experts_factor: float  # on the experts' compute
    expert_padding: float  # the tokens that fill up an expert's last tile
    power_limited_factor: float  # on all compute
    kernel_s: float  # the least that a kernel takes, however little it does
    all_reduce_s: float  # the latency of an all-reduce, for each doubling of the GPUs
    scheduling_s: float  # for each sequence and step, in releases whose GPU waits for the scheduler
    delay_s: float  # of the API server and the network, which does not hold up other requests
    prompt_token_s: float  # to tokenize, which does


TUNED = Constants(
    bandwidth_share=0.81,
    cache_share=1.0,
    pcie_share=0.7,
    compute_share=0.69,
    attention_share=0.7,
    fp8_factor=0.73,
    unpacking_factor=0.92,
    hopper_unpacking_factor=0.53,
    experts_factor=0.6,
    expert_padding=61,
    power_limited_factor=0.71,
    kernel_s=3.2e-6,
    all_reduce_s=5.7e-6,
    scheduling_s=12e-6,
    delay_s=0.013,
    prompt_token_s=1.6e-6,
)
# A server at the datasheet's peaks, which no range passes.
PEAK = Constants(*(1.0 if name.endswith(("_share", "_factor")) else 0.0 for name in Constants._fields))

# These are round assumptions. Tuned, they follow the quirks of one source and predict the others worse.
ACTIVATION_PASSES = 20  # how often a layer reads or writes each token's hidden state
EXPERT_PASSES = 1 / 3  # what each expert of a token adds to those
MOST_PADDING = 2  # times an expert's tokens, as few tokens get a small tile
STEP_S = 0.5e-3  # to prepare a step's inputs and return its tokens
SAMPLING_S = 10e-6  # for each sequence and step
REQUEST_S = 1e-3  # for the API server to accept and finish a request
LAUNCH_S = 40e-6  # the CPU's time to launch a kernel without a CUDA graph
TRITON_ATTENTION = 0.4  # on a prompt's attention, where only Triton's kernel has the model's attention sinks
SHARED_READ = 0.5  # a prefix that a batch shares is partly found in the GPU's own cache
HOST_GB_S = 25  # at which offloaded weights reach a GPU
PIPELINE_FILL = 0.7  # the share of the time that each further pipeline stage works
# servefit sets up no RDMA, so a replica's nodes talk over plain TCP.
NETWORK_GB_S = 3
NETWORK_S = 100e-6
