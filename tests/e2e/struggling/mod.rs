//! The scaler beside systems that are slow or overloaded, and beside clients that take more than their share.

mod api_server;
mod connections;
mod prometheus;
