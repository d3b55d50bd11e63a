//! Fetches series by their exact names, since managed services refuse a pattern for a name.
//!
//! That takes one query for each name, and most names do not exist on any one server. So one query first finds out
//! which exporters or engines are there, and only their series are fetched.

use std::time::Duration;

use futures::future::try_join_all;

use super::{answer::QueryError, promql, scrapes::RawSeries, server::Asker};

/// What was found is looked for again after this many fetches, which is two of Prometheus's scrapes.
const FETCHES_PER_SEARCH: u32 = 6;

/// Series that come from one program, in one spelling. If a server has any of them, all are fetched.
#[derive(Clone, PartialEq)]
pub struct Family(pub Vec<SeriesName>);

#[derive(Clone, PartialEq)]
pub struct SeriesName {
    /// As the server has it.
    pub stored: String,
    /// As our tables have it.
    pub listed: String,
    /// A histogram's parts are left out of the search, to keep that short.
    pub is_sign: bool,
}

/// What one query's task has found on its server so far.
#[derive(Default)]
pub struct Selection {
    /// For each set of label matchers, the families that have such series.
    found: Vec<(String, Vec<Family>)>,
    fetches_until_search: u32,
}

impl Selection {
    /// Looks for the families under each of `matchers`, unless it has done so recently.
    pub async fn search(
        &mut self,
        asker: Asker<'_>,
        families: &[Family],
        matchers: Vec<String>,
        range: Duration,
    ) -> Result<(), QueryError> {
        if self.fetches_until_search == 0 || self.found.iter().all(|(_, families)| families.is_empty()) {
            let searches = matchers.iter().map(|matchers| present(asker, families, matchers, range));
            let found = try_join_all(searches).await?;
            (self.found, self.fetches_until_search) = (matchers.into_iter().zip(found).collect(), FETCHES_PER_SEARCH);
        }
        self.fetches_until_search -= 1;
        Ok(())
    }

    pub async fn fetch(
        &self,
        asker: Asker<'_>,
        range: Duration,
        is_built_here: bool,
    ) -> Result<Vec<RawSeries>, QueryError> {
        let wanted = self.found.iter().flat_map(|(matchers, families)| {
            distinct_names(families.iter()).into_iter().map(move |name| (name, matchers.as_str()))
        });
        samples(asker, wanted.collect(), range, is_built_here).await
    }

    /// The series of every family that was found, under other matchers.
    pub async fn fetch_matching(
        &self,
        asker: Asker<'_>,
        matchers: &[String],
        range: Duration,
    ) -> Result<Vec<RawSeries>, QueryError> {
        let names = distinct_names(self.found.iter().flat_map(|(_, families)| families));
        let wanted = matchers.iter().flat_map(|matchers| names.iter().map(move |name| (*name, matchers.as_str())));
        samples(asker, wanted.collect(), range, true).await
    }
}

/// The families that had a series with these labels within `range`.
pub async fn present(
    asker: Asker<'_>,
    families: &[Family],
    matchers: &str,
    range: Duration,
) -> Result<Vec<Family>, QueryError> {
    let signs = families
        .iter()
        .map(|family| family.0.iter().filter(|name| name.is_sign).map(|name| name.stored.as_str()).collect::<Vec<_>>());
    let answer = asker.query(&promql::which_exist(signs, matchers, range), true).await?;
    let positions = answer.series.iter().filter_map(|series| series.label(promql::POSITION_LABEL).parse().ok());
    Ok(positions.filter_map(|position: usize| families.get(position).cloned()).collect())
}

fn distinct_names<'a>(families: impl Iterator<Item = &'a Family>) -> Vec<&'a SeriesName> {
    let mut names: Vec<&SeriesName> = families.flat_map(|family| &family.0).collect();
    names.sort_by_key(|name| &name.stored);
    names.dedup_by_key(|name| name.stored.clone());
    names
}

async fn samples(
    asker: Asker<'_>,
    wanted: Vec<(&SeriesName, &str)>,
    range: Duration,
    is_built_here: bool,
) -> Result<Vec<RawSeries>, QueryError> {
    let mut queries = Vec::new();
    for (name, matchers) in wanted {
        queries.push(samples_of(asker, name, promql::samples(&name.stored, matchers, range), is_built_here));
    }
    Ok(try_join_all(queries).await?.into_iter().flatten().collect())
}

async fn samples_of(
    asker: Asker<'_>,
    name: &SeriesName,
    query: String,
    is_built_here: bool,
) -> Result<Vec<RawSeries>, QueryError> {
    let mut series = asker.query(&query, is_built_here).await?.series;
    series.iter_mut().for_each(|series| series.rename(&name.listed));
    Ok(series)
}
