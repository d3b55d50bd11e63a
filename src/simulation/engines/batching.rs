//! An LLM server. It works in steps: each reads some prompt tokens, and gives every decoding request one output.
//!
//! So a request runs more slowly in a large batch, and every new prompt delays all the others.

use std::{collections::VecDeque, ops::Range};

use super::{
    BusyTime, ENGINE_NAME, Job, Latencies, Micros,
    histograms::{BETWEEN_TOKENS_BOUNDS, DURATION_BOUNDS, FIRST_TOKEN_BOUNDS, HistogramRecorder},
    timings::{StepWork, Timings},
};
use crate::{
    model::page::{EngineMetrics, LatencyHistograms},
    simulation::load::Tokens,
};

/// The most tokens in one step. A longer prompt is read in chunks.
const STEP_TOKENS: u32 = 8192;

/// What a replica's GPU and model can do.
#[derive(Clone, Debug)]
pub struct BatchingModel {
    pub kv_cache_tokens: u32,
    /// As multiples of the times below, each for an equal part of the run.
    pub speeds: Vec<f64>,
    /// A further factor for each replica in turn, for a fleet with several kinds of GPU.
    pub replica_speeds: Vec<f64>,
    /// Speculative decoding gives a request several tokens in one step.
    pub tokens_per_step: u32,
    pub timings: Timings,
    /// Of latency, as vLLM and SGLang have them.
    pub has_histograms: bool,
}

impl BatchingModel {
    pub fn new(timings: Timings) -> Self {
        let defaults = timings.defaults();
        let (speeds, kv_cache_tokens) = (vec![defaults.speed], defaults.kv_cache_tokens);
        Self { kv_cache_tokens, speeds, replica_speeds: vec![1.0], tokens_per_step: 1, timings, has_histograms: true }
    }

    /// About how many such requests a full replica finishes in a second, at the first speed.
    pub fn capacity(&self, tokens: Tokens, max_batch: u32) -> f64 {
        let (input, output) = (f64::from(tokens.input), f64::from(tokens.output));
        let (cache, context) = (f64::from(self.kv_cache_tokens), input + output / 2.0);
        let decodes = f64::from(max_batch).min(cache / context).max(1.0);
        let step_ms = |prompt_tokens| {
            let cached_tokens = decodes * context;
            self.timings.step_ms(&StepWork {
                decodes,
                prompt_tokens,
                cached_tokens,
                cache_share: (cached_tokens / cache).min(1.0),
            })
        };
        let steps = output / f64::from(self.tokens_per_step) / decodes;
        // Where requests need less than a step each, several prompts share one.
        let shared = steps.recip().min(f64::from(STEP_TOKENS) / input).max(1.0);
        let prefill_ms = (step_ms(input * shared) - step_ms(0.0)) / shared;
        1000.0 * self.speeds[0] / (prefill_ms + step_ms(0.0) * steps)
    }
}

struct Sequence {
    job: Job,
    /// Its prompt, and the output that it had when it last began to decode.
    context: u32,
    unread: u32,
    /// The steps that it still needed then, and the engine's count of steps at that time.
    steps_left: u32,
    decoding_since: u64,
    has_first_token: bool,
}

pub struct BatchingEngine {
    pub speed: f64,
    model: BatchingModel,
    max_batch: usize,
    waiting: VecDeque<Sequence>,
    prefilling: VecDeque<Sequence>,
    /// Oldest first.
    decoding: Vec<Sequence>,
    cached_tokens: u64,
    steps: u64,
    /// No request ends before this step.
    next_end: u64,
    /// The step under way.
    step: Option<Range<Micros>>,
    /// Its gauges change only at the end of a step, so a request in its first step still shows as waiting.
    shown_running: usize,
    finished: u64,
    admitted: u64,
    prompt_tokens: u64,
    queued_for: Micros,
    first_token: HistogramRecorder,
    between_tokens: HistogramRecorder,
    pub(super) durations: HistogramRecorder,
    busy: BusyTime,
}

impl BatchingEngine {
    pub fn new(model: &BatchingModel, max_batch: u32) -> Self {
        Self {
            speed: 1.0,
            model: model.clone(),
            max_batch: max_batch as usize,
            waiting: VecDeque::new(),
            prefilling: VecDeque::new(),
            decoding: Vec::new(),
            cached_tokens: 0,
            steps: 0,
            next_end: u64::MAX,
            step: None,
            shown_running: 0,
            finished: 0,
            admitted: 0,
            prompt_tokens: 0,
            queued_for: 0,
            first_token: HistogramRecorder::new(FIRST_TOKEN_BOUNDS),
            between_tokens: HistogramRecorder::new(BETWEEN_TOKENS_BOUNDS),
            durations: HistogramRecorder::new(DURATION_BOUNDS),
            busy: BusyTime::default(),
        }
    }

    pub fn accept(&mut self, job: Job, now: Micros) {
        let Tokens { input, output } = job.request.tokens;
        let (context, steps_left) = (input.max(1), output.saturating_sub(1).div_ceil(self.model.tokens_per_step));
        self.waiting.push_back(Sequence {
            job,
            context,
            unread: context,
            steps_left,
            decoding_since: 0,
            has_first_token: false,
        });
        if self.step.is_none() {
            self.busy.set(1.0, now);
            self.begin_step(now);
        }
    }

    pub fn advance(&mut self, until: Micros, latencies: &mut Latencies) -> Option<Micros> {
        while let Some(step) = self.step.take_if(|step| step.end <= until) {
            self.end_step(&step, latencies);
            if self.outstanding() > 0 {
                self.begin_step(step.end);
            } else {
                self.busy.set(0.0, step.end);
            }
        }
        self.step.as_ref().map(|step| step.end)
    }

    fn running(&self) -> usize {
        self.prefilling.len() + self.decoding.len()
    }

    pub fn outstanding(&self) -> usize {
        self.running() + self.waiting.len()
    }

    pub fn positions(&self) -> Vec<usize> {
        self.waiting.iter().chain(&self.prefilling).chain(&self.decoding).map(|own| own.job.position).collect()
    }

    fn cache_share(&self) -> f64 {
        (self.cached_tokens as f64 / f64::from(self.model.kv_cache_tokens)).min(1.0)
    }

    fn begin_step(&mut self, now: Micros) {
        while self.cached_tokens > self.model.kv_cache_tokens.into() && self.decoding.len() > 1 {
            self.preempt_newest();
        }
        let work = StepWork {
            prompt_tokens: self.schedule_prompts(now).into(),
            decodes: self.decoding.len() as f64,
            cached_tokens: self.cached_tokens as f64,
            cache_share: self.cache_share(),
        };
        let length = (self.model.timings.step_ms(&work) * 1000.0 / self.speed) as Micros;
        self.step = Some(now..now + length.max(1));
    }

    /// A full cache costs the newest request its place, and all its tokens have to be read again.
    fn preempt_newest(&mut self) {
        let Some(mut sequence) = self.decoding.pop() else { return };
        let steps_done = (self.steps - sequence.decoding_since) as u32;
        sequence.context += steps_done * self.model.tokens_per_step;
        (sequence.unread, sequence.steps_left) = (sequence.context, sequence.steps_left - steps_done);
        self.cached_tokens -= u64::from(sequence.context);
        self.waiting.push_front(sequence);
    }

    /// Goes on with a prompt that is half read, and then admits waiting requests. Returns the tokens to read.
    fn schedule_prompts(&mut self, now: Micros) -> u32 {
        let budget = STEP_TOKENS.saturating_sub(self.decoding.len() as u32).max(1);
        let mut left = budget;
        let read_chunk = |sequence: &mut Sequence, left: &mut u32| {
            let chunk = sequence.unread.min(*left);
            (sequence.unread, *left) = (sequence.unread - chunk, *left - chunk);
        };
        self.prefilling.iter_mut().for_each(|sequence| read_chunk(sequence, &mut left));
        while left > 0
            && let Some(mut sequence) = self.admit_next()
        {
            if !sequence.has_first_token {
                self.admitted += 1;
                self.queued_for = self.queued_for.saturating_add(now - sequence.job.received);
            }
            read_chunk(&mut sequence, &mut left);
            self.prefilling.push_back(sequence);
        }
        budget - left
    }

    /// An empty engine takes any request, so that one which is larger than the cache cannot block it.
    fn admit_next(&mut self) -> Option<Sequence> {
        let context = u64::from(self.waiting.front()?.context);
        let fits = self.running() < self.max_batch && self.cached_tokens + context <= self.model.kv_cache_tokens.into();
        if !fits && self.running() > 0 {
            return None;
        }
        self.cached_tokens += context;
        self.waiting.pop_front()
    }

    fn end_step(&mut self, step: &Range<Micros>, latencies: &mut Latencies) {
        let (length, batch) = (step.end - step.start, self.decoding.len());
        self.between_tokens.record(length, batch);
        latencies.record_gaps(length, batch);
        self.steps += 1;
        self.cached_tokens += batch as u64 * u64::from(self.model.tokens_per_step);

        while let Some(mut sequence) = self.prefilling.pop_front_if(|sequence| sequence.unread == 0) {
            if !std::mem::replace(&mut sequence.has_first_token, true) {
                self.prompt_tokens += u64::from(sequence.context);
                self.first_token.record(step.end - sequence.job.received, 1);
                latencies.record_wait(&sequence.job, step.end);
            }
            sequence.decoding_since = self.steps;
            self.next_end = self.next_end.min(sequence.last_step());
            self.decoding.push(sequence);
        }
        if self.steps >= self.next_end {
            self.remove_finished(step.end);
        }
        self.shown_running = self.running();
    }

    fn remove_finished(&mut self, now: Micros) {
        self.next_end = u64::MAX;
        self.decoding.retain(|sequence| {
            if sequence.last_step() > self.steps {
                self.next_end = self.next_end.min(sequence.last_step());
                return true;
            }
            self.cached_tokens -=
                u64::from(sequence.context) + u64::from(sequence.steps_left) * u64::from(self.model.tokens_per_step);
            self.finished += 1;
            self.durations.record(now - sequence.job.received, 1);
            false
        });
    }

    /// The GPU is busy whenever there is any request.
    pub fn take_utilization(&mut self, now: Micros) -> f64 {
        self.busy.take(now)
    }

    pub fn page(&self, with_buckets: bool) -> EngineMetrics {
        EngineMetrics {
            engine: ENGINE_NAME.clone(),
            running: Some(self.shown_running as f64),
            waiting: Some((self.outstanding() - self.shown_running) as f64),
            kv_cache: Some(self.cache_share() * 100.0),
            requests: Some(self.finished as f64),
            prompt_tokens: Some(self.prompt_tokens as f64),
            wait_ms: Some(self.queued_for as f64 / 1000.0),
            waited: Some(self.admitted as f64),
            latency: self.model.has_histograms.then(|| LatencyHistograms {
                first_token: self.first_token.export(with_buckets),
                between_tokens: self.between_tokens.export(with_buckets),
                ..LatencyHistograms::default()
            }),
            ..EngineMetrics::default()
        }
    }
}

impl Sequence {
    fn last_step(&self) -> u64 {
        self.decoding_since + u64::from(self.steps_left)
    }
}
