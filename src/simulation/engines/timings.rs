//! How long one step of a batching engine takes.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Timings {
    /// NVIDIA Dynamo's mock engine
    #[default]
    Mock,
    /// vLLM on an H100, with a dense model of 8B
    Dense,
    /// vLLM on an H100, with a mixture of experts of 30B
    Moe,
}

/// What an engine runs with, unless it is told otherwise.
pub struct Defaults {
    pub speed: f64,
    pub kv_cache_tokens: u32,
    pub batch_limit: u32,
}

pub struct StepWork {
    pub decodes: f64,
    pub prompt_tokens: f64,
    pub cached_tokens: f64,
    /// From 0 to 1.
    pub cache_share: f64,
}

impl Timings {
    pub fn defaults(self) -> Defaults {
        match self {
            Self::Mock => Defaults { speed: 0.25, kv_cache_tokens: 163_840, batch_limit: 16 },
            Self::Dense => Defaults { speed: 1.0, kv_cache_tokens: 394_304, batch_limit: 1024 },
            Self::Moe => Defaults { speed: 1.0, kv_cache_tokens: 135_808, batch_limit: 1024 },
        }
    }

    /// At a speed of 1. The H100's figures are fitted to the step times of the vLLM bench.
    pub fn step_ms(self, work: &StepWork) -> f64 {
        let StepWork { decodes, prompt_tokens: prompt, cached_tokens, cache_share } = *work;
        let (tokens, has_prompt) = (decodes + prompt, f64::from(prompt > 0.0));
        match self {
            Self::Mock => {
                let prefill = has_prompt * 16.5 + 0.0152 * prompt + 4.2e-7 * prompt * prompt;
                prefill + 5.74 + 54.0 * cache_share - 25.7 * cache_share * cache_share
            }
            // Reading the weights bounds a small step, and arithmetic a large one.
            Self::Dense => {
                let weights = (0.0205 * tokens).max(6.45) + has_prompt * 1.5;
                weights + 2e-7 * prompt * prompt + 4.6e-5 * cached_tokens + 0.007 * decodes
            }
            // Each token wakes a few experts, until a step reads them all.
            Self::Moe => {
                let experts = 20.0 * (1.0 - (-0.046 * tokens).exp());
                3.7 + experts + 0.0098 * tokens + 3.5e-7 * prompt * prompt + 3.2e-5 * cached_tokens
            }
        }
    }
}
