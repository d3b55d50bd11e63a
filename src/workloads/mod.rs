//! Ways of finding the pods of a workload.

pub mod by_name;
pub mod kubernetes;
pub mod siblings;
