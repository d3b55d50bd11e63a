//! Clients that open connections and then say nothing.

use std::process::Command;

use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{keda::Keda, process::Process};

/// HTTP/2's opening bytes, and empty settings.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

async fn open(address: &str, count: usize, opening: &[u8]) -> Vec<TcpStream> {
    let mut connections = Vec::new();
    for _ in 0..count {
        let mut connection = TcpStream::connect(address).await.unwrap();
        // The scaler may have closed it already.
        let _ = connection.write_all(opening).await;
        connections.push(connection);
    }
    connections
}

#[tokio::test]
async fn idle_and_half_open_connections_lock_nobody_out() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let script = "ulimit -n 2048 && exec \"$0\" serve --listen $1 --agent-listen $1 --http-listen $1";
    let mut shell = Command::new("/bin/sh");
    let scaler =
        Process::start(shell.env_clear().args(["-c", script, env!("CARGO_BIN_EXE_gpu-scaler"), "127.0.0.1:0"]));
    let keda_port = scaler.address("--listen").await;

    let _idle = open(&keda_port, 600, PREFACE).await;
    let _half_sent = open(&scaler.address("--http-listen").await, 2100, b"GET /metrics HTTP/1.1\r\nHost: x").await;
    let _silent = open(&scaler.address("--agent-listen").await, 1100, b"").await;
    assert_eq!(Keda::to(&keda_port).spec().await.unwrap().metric_name, "gpu_utilization");
    scaler.page_becomes("/healthz", 200).await;
}
