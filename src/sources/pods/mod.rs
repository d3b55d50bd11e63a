//! Reads inference servers' metrics straight from their pods.

pub mod endpoints;
mod finder;
mod scraper;

pub use self::scraper::{Scraper, Want};
