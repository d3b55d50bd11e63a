//! What people are told: `doctor`, `explain`, `top`, conditions and reports.

pub mod assessor;
pub mod conditions;
pub mod describe;
pub mod diagnosis;
pub mod goal;
pub mod gpu_usage;
pub mod inspection;
pub mod live;
pub mod report;
pub mod reports;
