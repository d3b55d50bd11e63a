//! How many tokens requests have, for replicas that batch.

use anyhow::{Result, ensure};
use fastrand::Rng;

const MAX_TOKENS: f64 = 10e6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tokens {
    pub input: u32,
    pub output: u32,
}

impl Tokens {
    pub fn new(input: f64, output: f64) -> Result<Self> {
        ensure!(
            input.max(output) <= MAX_TOKENS,
            "a request has {} tokens, and the limit is {MAX_TOKENS}",
            input.max(output)
        );
        Ok(Self { input: input as u32, output: output as u32 })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum SizeMix {
    /// Evenly from half of these to half as much again.
    Around(Tokens),
    /// Any of these, of which there is at least one.
    Sampled(Vec<Tokens>),
}

impl SizeMix {
    /// `1000/200`. `None` for any other text, which may name a file.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let (input, output) = text.split_once('/')?;
        let (input, output): (u64, u64) = (input.trim().parse().ok()?, output.trim().parse().ok()?);
        Some(Tokens::new(input as f64, output as f64).map(Self::Around))
    }

    pub fn draw(&self, random: &mut Rng) -> Tokens {
        match self {
            Self::Around(mean) => {
                let mut around = |mean: u32| (f64::from(mean) * (0.5 + random.f64())).round() as u32;
                Tokens { input: around(mean.input), output: around(mean.output) }
            }
            Self::Sampled(all) => all[random.usize(..all.len())],
        }
    }
}
