//! What `explain`, `doctor` and `top` find out. It only ever reads.

pub mod checks;
pub mod explanation;
pub mod facts;
pub mod files;
pub mod hpa;
pub mod json;
pub mod object;
pub mod pods;
pub mod promql;
pub mod reports;
pub mod scalers;
pub mod session;
pub mod survey;
