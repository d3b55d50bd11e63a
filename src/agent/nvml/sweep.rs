//! Reads every card once a second. Each has a thread of its own, so one that is slow holds up no other.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use nvml_wrapper::Nvml;
use tracing::{info, warn};

use super::{
    card::{CardReader, Extras},
    missing,
};
use crate::{
    agent::inventory::Gpu,
    model::gpu::snapshot::{Missing, Readings},
};

/// How long a sweep waits for its cards. One that takes longer counts in a later sweep.
const WAIT: Duration = Duration::from_millis(700);
/// What was read earlier than this is no longer news.
const MAX_AGE: Duration = Duration::from_secs(3);

/// What was last seen at each index, since a lost card can no longer say who it is.
pub type KnownCards = BTreeMap<u32, Vec<Gpu>>;

type CardOutcome = Result<Vec<Gpu>, Missing>;

pub struct Sweeper<'scope, 'nvml> {
    scope: &'scope Scope<'scope, 'nvml>,
    nvml: &'nvml Nvml,
    cards: Vec<CardThread>,
}

struct CardThread {
    requests: Sender<Extras>,
    outcomes: Receiver<CardOutcome>,
    /// When the read that is under way began.
    reading_since: Option<Instant>,
    /// With the time at which that read began.
    latest: Option<(Instant, CardOutcome)>,
    was_slow: bool,
}

impl<'scope, 'nvml> Sweeper<'scope, 'nvml> {
    pub fn new(scope: &'scope Scope<'scope, 'nvml>, nvml: &'nvml Nvml) -> Self {
        Self { scope, nvml, cards: Vec::new() }
    }

    pub fn sweep(&mut self, count: u32, extras: Extras, known: &mut KnownCards) -> std::io::Result<()> {
        for index in self.cards.len() as u32..count {
            self.cards.push(self.start_thread(index)?);
        }
        let cards = &mut self.cards[..count as usize];
        cards.iter_mut().for_each(|card| card.begin_read(extras));
        // The first sweep has nothing earlier to show, so it waits as long as it may.
        let deadline = Instant::now()
            + if cards.iter().all(|card| card.latest.is_none() && !card.was_slow) { MAX_AGE - WAIT } else { WAIT };

        known.retain(|index, _| *index < count);
        for (index, card) in (0..).zip(cards) {
            card.finish_read(deadline);
            let gpus = match card.outcome(index) {
                Ok(gpus) => gpus,
                // NVML also counts cards that were not given to this container.
                Err(Missing::NoPermission) if !known.contains_key(&index) => continue,
                Err(why) => {
                    let nameless = || vec![Gpu::new(format!("GPU {index}").into(), index, Readings::all(why))];
                    let gpus = known.remove(&index).unwrap_or_else(nameless);
                    gpus.into_iter().map(|gpu| gpu.without_readings(why)).collect()
                }
            };
            known.insert(index, gpus);
        }
        Ok(())
    }

    /// It ends when the sweeper is dropped, as soon as NVML lets it.
    fn start_thread(&self, index: u32) -> std::io::Result<CardThread> {
        let ((requests, to_read), (read, outcomes), nvml) = (mpsc::channel(), mpsc::channel(), self.nvml);
        thread::Builder::new().name(format!("nvml-{index}")).spawn_scoped(self.scope, move || {
            let mut reader = CardReader::default();
            for extras in to_read {
                let outcome = nvml.device_by_index(index).and_then(|card| reader.read(&card, index, extras));
                let _ = read.send(outcome.map_err(missing));
            }
        })?;
        Ok(CardThread { requests, outcomes, reading_since: None, latest: None, was_slow: false })
    }
}

impl CardThread {
    /// Calls are never queued behind one that hangs.
    fn begin_read(&mut self, extras: Extras) {
        self.finish_read(Instant::now());
        if self.reading_since.is_none() {
            // If the thread has crashed, `finish_read` finds that out.
            let _ = self.requests.send(extras);
            self.reading_since = Some(Instant::now());
        }
    }

    fn finish_read(&mut self, deadline: Instant) {
        let Some(began) = self.reading_since else { return };
        let outcome = match self.outcomes.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Disconnected) => Err(Missing::Failed),
            Err(RecvTimeoutError::Timeout) => return,
        };
        (self.reading_since, self.latest) = (None, Some((began, outcome)));
    }

    fn outcome(&mut self, index: u32) -> CardOutcome {
        let recent = self.latest.as_ref().filter(|(began, _)| began.elapsed() < MAX_AGE + WAIT);
        match (std::mem::replace(&mut self.was_slow, recent.is_none()), recent) {
            (false, None) => warn!("NVML is slow to answer for GPU {index}, so its pods are silent"),
            (true, Some(_)) => info!("NVML answers for GPU {index} again"),
            _ => {}
        }
        recent.map_or(Err(Missing::Slow), |(_, outcome)| outcome.clone())
    }
}
