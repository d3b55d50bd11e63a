//! How long prompts hold up the requests that decode beside them.
//!
//! The time to the first token overstates that, by the steps that a request waits for. But chance brings more prompt
//! tokens between some pages than between others, and the gaps show what each took.

use crate::model::block::{ReplicaBlock, Stretch};

/// The fit is over about this many stretches, and is used from a quarter of them.
const MEMORY: f64 = 100.0;
/// Where prompts took more of a stretch than this, an error in the fit hides what decoding took.
const MOST_SHARE: f64 = 0.25;

/// A least-squares fit of the gap to the batch and to the prompt work in a step, from each stretch to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prefill {
    /// Fading sums of the products of the batch and of the prompt work, each with the batch, that work and the gap.
    products: [[f64; 3]; 2],
    stretches: f64,
    /// The prompt work was in tokens, and not in prompts.
    counts_tokens: bool,
}

impl Prefill {
    /// `previous` is the same pod's block before this one. Rare pages give a block only one stretch.
    pub fn learn(&mut self, block: &ReplicaBlock, previous: Option<&ReplicaBlock>) {
        let counts_tokens = block.prompt_tokens.is_some();
        if self.counts_tokens != counts_tokens {
            *self = Self { counts_tokens, ..Self::default() };
        }
        let previous = previous.filter(|own| own.prompt_tokens.is_some() == counts_tokens);
        let stretches = || previous.and_then(|own| own.stretches.last()).into_iter().chain(&block.stretches);
        for (earlier, later) in stretches().zip(stretches().skip(1)) {
            let change = |read: fn(&Stretch) -> f64| read(later) - read(earlier);
            let changes = [change(|own| own.batch), change(|own| own.prompt_work_per_step), change(|own| own.gap)];
            let kept = 1.0 - 1.0 / MEMORY;
            for (products, factor) in self.products.iter_mut().zip(changes) {
                products.iter_mut().zip(changes).for_each(|(sum, change)| *sum = *sum * kept + factor * change);
            }
            self.stretches = self.stretches * kept + 1.0;
        }
    }

    fn seconds_for(&self, prompt_work: f64) -> Option<f64> {
        let [[batch, both, batch_gap], [_, prompts, prompts_gap]] = self.products;
        let each = (batch * prompts_gap - both * batch_gap) / (batch * prompts - both * both);
        (self.stretches >= MEMORY / 4.0 && each.is_finite()).then_some(each.max(0.0) * prompt_work)
    }

    /// The stretch's batch, and the gap that it would have had without prompts.
    pub fn decoding(&self, stretch: &Stretch) -> Option<(f64, f64)> {
        let prompts = self.seconds_for(stretch.prompt_work_per_step)?;
        (prompts < MOST_SHARE * stretch.gap).then_some((stretch.batch, stretch.gap - prompts))
    }

    fn fitted_share(&self, block: &ReplicaBlock) -> Option<f64> {
        let seconds = match block.prompt_work() {
            0.0 => 0.0,
            work => self.seconds_for(work).filter(|_| self.counts_tokens == block.prompt_tokens.is_some())?,
        };
        Some((seconds / block.seconds).min(block.prefilling()).min(1.0))
    }

    /// The share of the block's time that prompts took. With no fit, it errs towards more replicas.
    pub fn share(&self, block: &ReplicaBlock) -> f64 {
        self.fitted_share(block).unwrap_or(block.prefilling().min(1.0))
    }

    /// For comparing two blocks. With no fit they count alike: a wait for steps grows with the batch, so taking it out
    /// would flatten the step time.
    pub fn shares(&self, pair: [&ReplicaBlock; 2]) -> [f64; 2] {
        match pair.map(|block| self.fitted_share(block)) {
            [Some(earlier), Some(later)] => [earlier, later],
            _ => [self.share(pair[1]).min(2.0 * MOST_SHARE); 2],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::histogram::Histogram;

    /// 10 prompts a second of 1,000 tokens on average and 60 µs for each token, so they take 60% of the time. First
    /// tokens come two steps later than that.
    fn block(stretches: usize, chance: &mut fastrand::Rng) -> ReplicaBlock {
        let mut stretch = || {
            let (prompt_work_per_step, others) = (300.0 + 200.0 * chance.f64(), chance.f64());
            let batch = 20.0 + prompt_work_per_step / 20.0 + 5.0 * others;
            Stretch { batch, prompt_work_per_step, gap: 0.007 + 0.0002 * batch + 60e-6 * prompt_work_per_step }
        };
        ReplicaBlock {
            seconds: 15.0,
            first_tokens: Histogram { count: 150.0, seconds: 150.0 * (0.06 + 2.0 * 0.04), buckets: None },
            prompt_tokens: Some(150_000.0),
            stretches: (0..stretches).map(|_| stretch()).collect(),
            ..ReplicaBlock::default()
        }
    }

    #[test]
    fn the_share_of_prompts_is_found_from_frequent_pages_and_from_rare_ones() {
        for stretches in [4, 1] {
            let (mut prefill, mut chance, mut previous) = (Prefill::default(), fastrand::Rng::with_seed(1), None);
            let shares = [(); 40].map(|()| {
                let block = block(stretches, &mut chance);
                prefill.learn(&block, previous.as_ref());
                (prefill.share(previous.insert(block)) * 100.0).round()
            });
            assert_eq!([shares[0], shares[39]], [100.0, 60.0]);
        }
    }

    #[test]
    fn a_fit_to_tokens_is_not_used_on_a_page_that_only_counts_prompts() {
        let (mut prefill, mut chance) = (Prefill::default(), fastrand::Rng::with_seed(1));
        prefill.learn(&block(50, &mut chance), None);
        assert_eq!(prefill.share(&ReplicaBlock { prompt_tokens: None, ..block(4, &mut chance) }), 1.0);
    }

    #[test]
    fn a_wait_for_steps_does_not_pass_for_prompts() {
        let waiting = |seconds, prompt_tokens| ReplicaBlock {
            seconds: 15.0,
            first_tokens: Histogram { count: 150.0, seconds, buckets: None },
            prompt_tokens: Some(prompt_tokens),
            ..ReplicaBlock::default()
        };
        let shares = |tokens| Prefill::default().shares([&waiting(3.0, tokens), &waiting(6.0, tokens)]);
        assert_eq!([shares(0.0), shares(1000.0)], [[0.0; 2], [0.4; 2]]);
    }
}
