"""A model on an H100: vLLM's settings for it, and the time that NVIDIA's aiconfigurator gives for a step."""

import logging
from dataclasses import dataclass

from aiconfigurator_core.sdk.memory import estimate_num_gpu_blocks
from aiconfigurator_core.sdk.rust_engine_step import RustForwardPassPerfModel
from vllm import config

BLOCK, MAX_BATCHED_TOKENS, MAX_MODEL_LEN, MEMORY_SHARE = 64, 8192, 40960, 0.92  # `vllm serve` on an H100
# The database's Python wrapper takes longer to write this than the look-up takes.
STEP = (
    '{"version":1,"scheduled_requests":{"num_decode_requests":%d,"sum_decode_kv_tokens":%d,'
    '"num_prefill_requests":%d,"sum_prefill_tokens":%d,"sum_prefill_kv_tokens":%d}}'
)

logging.getLogger("aiconfigurator_core").setLevel(logging.ERROR)


class Gpu:
    """A model on one H100. Each step takes `slowness` times what the database says."""

    def __init__(self, model: str, max_num_seqs: int, slowness: float = 1) -> None:
        self.model, self.max_num_seqs, self.slowness = model, max_num_seqs, slowness
        self.decode_times: dict[tuple[int, int], float] = {}
        experts = {"moe_tp_size": 1, "moe_ep_size": 1} if "-A" in model else {}
        names = {"model_name": model, "system_name": "h100_sxm", "backend": "vllm", "backend_version": "0.24.0"}
        self.times = RustForwardPassPerfModel.from_native(
            {"schema_version": 1, "tp_size": 1, "pp_size": 1, "attention_dp_size": 1} | names | experts
        )
        self.blocks: int = estimate_num_gpu_blocks(
            *names.values(),
            scheduler_block_size=BLOCK,
            max_num_tokens=MAX_BATCHED_TOKENS,
            max_batch_size=max_num_seqs,
            memory_fraction_kind="of_total",
            memory_fraction_value=MEMORY_SHARE,
            **experts,
        )

    def seconds(self, decodes: int, context: int, prefills: int = 0, tokens: int = 0, prefix: int = 0) -> float:
        if prefills or not decodes:
            return self.look_up(decodes, context, prefills, tokens, prefix)
        key = decodes, context // decodes  # The database rounds the mean context down too.
        if (seconds := self.decode_times.get(key)) is None:
            seconds = self.decode_times[key] = self.look_up(decodes, context, 0, 0, 0)
        return seconds

    def look_up(self, *work: int) -> float:
        milliseconds: float = self.times._inner.estimate_forward_pass_time_ms(STEP % work)
        return milliseconds * self.slowness / 1000


def vllm_config(gpu: Gpu) -> config.VllmConfig:
    scheduling = config.SchedulerConfig(
        max_model_len=MAX_MODEL_LEN,
        is_encoder_decoder=False,
        max_num_seqs=gpu.max_num_seqs,
        max_num_batched_tokens=MAX_BATCHED_TOKENS,
        async_scheduling=True,
    )
    settings = config.VllmConfig(scheduler_config=scheduling, device_config=config.DeviceConfig("cpu"))
    settings.cache_config.num_gpu_blocks = gpu.blocks
    settings.model_config = TextModel(gpu.model)
    return settings


@dataclass
class TextModel:
    """Stands in for vLLM's ModelConfig, which would load the model's code."""

    served_model_name: str
    max_model_len: int = MAX_MODEL_LEN
    runner_type: str = "generate"

    def __getattr__(self, feature: str) -> None:
        return None
