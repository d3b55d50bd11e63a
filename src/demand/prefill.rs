//! How long a prompt holds up the requests that decode beside it.
//!
//! The time to the first token overstates that, by the steps that a request waits for: one and a half, and one more on
//! an engine that plans a step ahead. But chance brings more prompts between some pages than between others, and the
//! gaps show what each took.

use crate::model::block::{ReplicaBlock, Stretch};

/// The fit is over about this many stretches, and is used from a quarter of them.
const MEMORY: f64 = 100.0;
/// Where prompts may take more of the time than this, their sizes move the gaps more than their number does.
const MOST_SHARE: f64 = 0.5;

/// A least-squares fit of the gap to the batch and to the prompts in a step, within each block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prefill {
    /// Fading sums of the products of the batch and of the prompts, each with the batch, the prompts and the gap.
    products: [[f64; 3]; 2],
    stretches: f64,
}

/// The most of the block's time that prompts can have taken. The step that makes a first token decodes too.
fn most_share(block: &ReplicaBlock) -> f64 {
    let step = block.gap().unwrap_or_default() * block.batch().min(1.0);
    (block.prefilling() - step * block.first_tokens.count / block.seconds).clamp(0.0, 1.0)
}

fn mostly_decodes(block: &ReplicaBlock) -> bool {
    most_share(block) < MOST_SHARE
}

impl Prefill {
    pub fn learn(&mut self, block: &ReplicaBlock) {
        for pair in block.stretches.windows(2).filter(|_| mostly_decodes(block)) {
            let change = |read: fn(&Stretch) -> f64| read(&pair[1]) - read(&pair[0]);
            let changes = [change(|own| own.batch), change(|own| own.prompts_per_step), change(|own| own.gap)];
            let kept = 1.0 - 1.0 / MEMORY;
            for (products, factor) in self.products.iter_mut().zip(changes) {
                products.iter_mut().zip(changes).for_each(|(sum, change)| *sum = *sum * kept + factor * change);
            }
            self.stretches = self.stretches * kept + 1.0;
        }
    }

    fn seconds_per_prompt(&self, block: &ReplicaBlock) -> Option<f64> {
        let [[batch, both, batch_gap], [_, prompts, prompts_gap]] = self.products;
        let seconds = (batch * prompts_gap - both * batch_gap) / (batch * prompts - both * both);
        (self.stretches >= MEMORY / 4.0 && seconds.is_finite() && mostly_decodes(block)).then_some(seconds.max(0.0))
    }

    /// The batch of one of the block's stretches, and the gap that it would have had without prompts.
    pub fn decoding(&self, block: &ReplicaBlock, stretch: &Stretch) -> Option<(f64, f64)> {
        let gap = stretch.gap - self.seconds_per_prompt(block)? * stretch.prompts_per_step;
        (gap > 0.0).then_some((stretch.batch, gap))
    }

    /// The share of the block's time that prompts took. With no fit, it errs towards more replicas.
    pub fn share(&self, block: &ReplicaBlock) -> f64 {
        let fitted = self.seconds_per_prompt(block).map(|seconds| seconds * block.first_tokens.count / block.seconds);
        fitted.unwrap_or(1.0).min(most_share(block))
    }

    /// For comparing two blocks. A larger share may be a wait in a queue, so then the two count alike.
    pub fn shares(&self, pair: [&ReplicaBlock; 2]) -> [f64; 2] {
        if pair.into_iter().all(mostly_decodes) { pair.map(|block| self.share(block)) } else { [MOST_SHARE; 2] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::histogram::Histogram;

    /// 10 prompts a second of 16 ms each, so they take 16% of the time. First tokens come `steps` gaps later than that.
    fn block(steps: f64, chance: &mut fastrand::Rng) -> ReplicaBlock {
        let mut stretch = || {
            let (prompts_per_step, others) = (0.15 + chance.f64() / 10.0, chance.f64());
            let batch = 20.0 + 50.0 * prompts_per_step + 5.0 * others;
            Stretch { batch, prompts_per_step, gap: 0.007 + 0.0003 * batch + 0.016 * prompts_per_step }
        };
        ReplicaBlock {
            seconds: 15.0,
            first_tokens: Histogram { count: 150.0, seconds: 150.0 * (0.016 + steps * 0.02), buckets: None },
            gaps: Histogram { count: 24_000.0, seconds: 480.0, buckets: None },
            stretches: (0..4).map(|_| stretch()).collect(),
            ..ReplicaBlock::default()
        }
    }

    #[test]
    fn the_share_of_prompts_is_found_however_many_steps_a_first_token_waits_for() {
        for (steps, before_the_fit) in [(1.5, 0.26), (2.5, 0.46)] {
            let (mut prefill, mut chance) = (Prefill::default(), fastrand::Rng::with_seed(1));
            let shares = [(); 10].map(|()| {
                let block = block(steps, &mut chance);
                prefill.learn(&block);
                (prefill.share(&block) * 100.0).round() / 100.0
            });
            assert_eq!([shares[0], shares[9]], [before_the_fit, 0.16]);
        }
    }
}
