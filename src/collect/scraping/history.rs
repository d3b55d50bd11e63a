//! The recent pages of one pod, as one reader makes them out.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Endpoint, PageReader, budget::HISTORY_BYTES};
use crate::model::{
    histogram::Histogram,
    observation::NoSampleReason,
    page::{EngineMetrics, ModelCounters},
    time::{FRESH, Moment},
};

/// A history that found no room keeps nothing for this long, so that the others can have whole windows.
const PAUSE_WITHOUT_ROOM: Duration = Duration::from_secs(60);
/// About what an error's text takes.
const ERROR_BYTES: usize = 384;

/// The bytes that a value owns beyond its own size.
pub trait HeapSize {
    fn heap_size(&self) -> usize;
}

impl HeapSize for Histogram {
    fn heap_size(&self) -> usize {
        self.buckets.as_deref().map_or(0, size_of_val)
    }
}

impl HeapSize for EngineMetrics {
    fn heap_size(&self) -> usize {
        let latency = self.latency.iter().flat_map(|own| [&own.first_token, &own.between_tokens]);
        let histograms = latency.chain(self.durations.as_deref()).map(HeapSize::heap_size);
        // An allocation takes 32 bytes at least.
        let models = self.models.iter().map(|model| size_of::<ModelCounters>() + model.name.len() + 32);
        histograms.chain(models).sum()
    }
}

type DatedPage<Figures> = (Moment, Result<Figures, NoSampleReason>);

fn size_of_page<Figures: HeapSize>(dated: &DatedPage<Figures>) -> usize {
    size_of_val(dated) + dated.1.as_ref().map_or(ERROR_BYTES, HeapSize::heap_size)
}

pub struct PageHistory<Reader: PageReader> {
    pub(super) reader: Reader,
    /// The last round of subscriptions that asked for it.
    pub(super) subscribed: Moment,
    pub(super) is_wanted: bool,
    pub(super) keep_for: Duration,
    /// Oldest first.
    pub pages: VecDeque<DatedPage<Reader::Figures>>,
    /// How long a page stands for the present.
    pub fresh: Duration,
    /// When a page could first be read, however long ago.
    pub first_read: Option<Moment>,
    /// Where the latest page came from.
    pub endpoint: Option<Endpoint>,
    /// The pages' bytes, out of the namespace's.
    memory: Option<OwnedSemaphorePermit>,
    lacked_room: Option<Moment>,
}

impl<Reader: PageReader> PageHistory<Reader> {
    pub(super) fn new(reader: Reader, keep_for: Duration, now: Moment) -> Self {
        Self {
            reader,
            subscribed: now,
            is_wanted: true,
            keep_for,
            pages: VecDeque::new(),
            fresh: FRESH,
            first_read: None,
            endpoint: None,
            memory: None,
            lacked_room: None,
        }
    }

    /// `budget` has a permit for each byte that the namespace may still keep.
    pub(super) fn record(&mut self, dated @ (now, _): DatedPage<Reader::Figures>, budget: &Arc<Semaphore>) {
        let keep_for = self.keep_for + self.fresh;
        while let Some(old) = self.pages.pop_front_if(|(at, _)| now.since(*at) > keep_for) {
            drop(self.memory.as_mut().and_then(|memory| memory.split(size_of_page(&old))));
        }
        let is_paused = self.lacked_room.is_some_and(|at| now.since(at) < PAUSE_WITHOUT_ROOM);
        let bytes = u32::try_from(size_of_page(&dated)).ok().filter(|_| !is_paused);
        let Some(more) = bytes.and_then(|bytes| budget.clone().try_acquire_many_owned(bytes).ok()) else {
            let problem = format!(
                "what is kept of this namespace's pages would take more than {} MiB, which is the limit; shorten the \
                 triggers' windows, or remove some triggers",
                HISTORY_BYTES >> 20
            );
            (self.pages, self.memory) = ([(now, Err(NoSampleReason::Fault(problem.into())))].into(), None);
            self.lacked_room = self.lacked_room.filter(|_| is_paused).or(Some(now));
            return;
        };
        match &mut self.memory {
            Some(memory) => memory.merge(more),
            None => (self.pages, self.memory) = (VecDeque::new(), Some(more)),
        }
        // The usual doubling would leave up to half of the memory uncounted.
        let step = self.pages.len() / 8 + 2;
        if self.pages.len() == self.pages.capacity() {
            self.pages.reserve_exact(step);
        } else if self.pages.capacity() > self.pages.len() + 2 * step {
            self.pages.shrink_to(self.pages.len() + step);
        }
        self.first_read = self.first_read.or(dated.1.is_ok().then_some(now));
        self.pages.push_back(dated);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::gateways::page::{GatewayFigures, GatewayReader};

    #[test]
    fn a_history_without_room_says_so_frees_its_pages_and_comes_back() {
        let reader = GatewayReader { models: Vec::new(), series: None };
        let page = |second: i64| (Moment(second * 1000), Err::<GatewayFigures, _>(NoSampleReason::Pending));
        let room = 30 * size_of_page(&page(0));
        let budget = Arc::new(Semaphore::new(room));
        let [mut first, mut second] =
            [(); 2].map(|()| PageHistory::new(reader.clone(), Duration::from_secs(15), Moment(0)));
        for at in 0..50 {
            [&mut first, &mut second].into_iter().for_each(|history| history.record(page(at), &budget));
        }
        assert_eq!((first.pages.len(), second.pages.len()), (1, 21));
        assert!(first.pages[0].1.as_ref().unwrap_err().to_string().contains("more than 128 MiB"));

        drop(second);
        assert_eq!(budget.available_permits(), room);
        (50..200).for_each(|at| first.record(page(at), &budget));
        assert_eq!((first.pages.len(), budget.available_permits()), (21, room * 9 / 30));
    }
}
