//! Reads inference servers' metrics straight from their pods.

mod finder;
pub mod page;
mod targets;

pub use self::targets::{Scraper, Want};
