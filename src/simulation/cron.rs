//! KEDA's cron trigger, which asks for some replicas from each start until the next end.

use anyhow::{Context, Result, ensure};
use chrono::NaiveDateTime;
use croner::Cron;

use crate::model::{text::quoted, trigger::Metadata};

#[derive(Clone)]
pub struct Schedule {
    start: Cron,
    end: Cron,
    pub replicas: u32,
}

impl Schedule {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let text = |key: &str| metadata.get(key).map(|text| text.trim()).with_context(|| format!("it has no {key}"));
        let cron = |key: &str| {
            let text = text(key)?;
            let cron = text.parse().ok().filter(|_| text.split_whitespace().count() == 5);
            cron.with_context(|| format!("{key}: {} is no cron schedule; write one like \"0 7 * * 1-5\"", quoted(text)))
        };
        let replicas = text("desiredReplicas")?.parse().ok().filter(|replicas| *replicas > 0);
        ensure!(text("start")? != text("end")?, "start and end are the same");
        Ok(Self {
            start: cron("start")?,
            end: cron("end")?,
            replicas: replicas.context("desiredReplicas must be a whole number above 0")?,
        })
    }

    /// `now` is on a clock in the trigger's own time zone.
    pub fn is_active(&self, now: NaiveDateTime) -> bool {
        let [start, end] = [&self.start, &self.end].map(|cron| cron.find_next_occurrence(&now, false).ok());
        end.is_some_and(|end| start.is_none_or(|start| end <= start))
    }
}
