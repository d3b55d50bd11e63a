//! A pod may run several data-parallel ranks, each with a page on a port of its own. They are read as one page.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout};

use super::finder::{Endpoint, Round, Samples, explain};
use crate::{
    collect::engines::ranks,
    model::{exposition::Sample, observation::NoSampleReason},
};

/// A rank may come up after its pod is Ready. But a port with something else on it should be left alone in the end.
const LOOK_PERIOD: Duration = Duration::from_secs(30);
const MAX_LOOKS: u32 = 12;
/// A port that never answers delays the pod's own page by this much.
const LOOK_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct OtherRanks {
    ports: Vec<u16>,
    last_look: Option<Instant>,
    looks: u32,
}

impl OtherRanks {
    pub fn are_known(&self) -> bool {
        !self.ports.is_empty()
    }

    /// `samples` are of the page at `first`. Once a rank has been seen, the pod has no value without it.
    pub async fn add(
        &mut self,
        round: &Round<'_>,
        (first, path): &Endpoint,
        samples: Samples,
    ) -> Result<Samples, NoSampleReason> {
        let is_unknown = |port: &&u16| *port != first && !self.ports.contains(port);
        let is_due = self.looks < MAX_LOOKS && self.last_look.is_none_or(|at| at.elapsed() >= LOOK_PERIOD);
        let mut unknown: Vec<u16> =
            round.candidates.declared_ports.iter().filter(is_unknown).copied().filter(|_| is_due).collect();
        if unknown.is_empty() && !self.are_known() {
            return Ok(samples);
        }
        // The copies are made after the last wait, so that only one scrape of a namespace has any.
        let (mut seen, mut ranks) = (ranks::on_page(&samples), Vec::new());
        for (port, page) in
            self.ports.iter().zip(join_all(self.ports.iter().map(|port| round.fetch(*port, path))).await)
        {
            let page = page.map_err(|failure| explain(*port, &failure, round.keys))?;
            if !ranks::adds_to(&mut seen, &page) {
                return Err(NoSampleReason::Fault(
                    format!("port {port} no longer shows a data-parallel rank of its own").into(),
                ));
            }
            ranks.push((*port, page));
        }

        unknown.retain(|_| !seen.is_empty());
        if !unknown.is_empty() {
            (self.last_look, self.looks) = (Some(Instant::now()), self.looks + 1);
        }
        let pages = join_all(unknown.iter().map(|port| timeout(LOOK_TIME, round.fetch(*port, path)))).await;
        for (port, page) in unknown.into_iter().zip(pages) {
            if let Ok(Ok(page)) = page
                && ranks::adds_to(&mut seen, &page)
            {
                self.ports.push(port);
                ranks.push((port, page));
            }
        }
        Ok(samples.iter().cloned().chain(ranks.iter().flat_map(|(port, page)| on_port(page, *port))).collect())
    }
}

/// Some series have no label for their rank, and would pass for copies.
fn on_port(samples: &[Sample], port: u16) -> impl Iterator<Item = Sample> {
    samples.iter().cloned().map(move |mut sample| {
        sample.labels.push(("instance".into(), port.to_string()));
        sample
    })
}
