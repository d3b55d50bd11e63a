//! A real Prometheus that scrapes test pages every second. TEST_PROMETHEUS names another build, or VictoriaMetrics.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{eventually, http, pages::Site, process::Process, spare_address};

pub struct Prometheus {
    pub address: String,
    process: Option<Process>,
    command: Command,
    folder: TempDir,
}

impl Prometheus {
    /// One job for each site, with the labels that its target has.
    pub fn start(jobs: &[(&Site, Value)], flags: &[&str]) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), spare_address());
        let job = |(number, (site, labels)): (usize, &(&Site, Value))| json!({"job_name": format!("job-{number}"), "static_configs": [{"targets": [site.address], "labels": labels}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs.iter().enumerate().map(job).collect::<Vec<_>>()});
        let (file, data) = (folder.path().join("config.yml"), folder.path().join("data"));
        std::fs::write(&file, config.to_string()).unwrap();

        let program = std::env::var("TEST_PROMETHEUS").unwrap_or("prometheus".into());
        let names = match program.contains("victoria") {
            true => ["-promscrape.config", "-storageDataPath", "-httpListenAddr"],
            false => ["--config.file", "--storage.tsdb.path", "--web.listen-address"],
        };
        let mut command = Command::new(program);
        command.arg(names[0]).arg(file).arg(names[1]).arg(data).args([names[2], &address]).args(flags);
        Self { process: Some(Process::start(&mut command)), address, command, folder }
    }

    /// It has these lines of OpenMetrics, each with its time in seconds, and scrapes nothing.
    pub async fn with_history(lines: &str, flags: &[&str]) -> Self {
        let mut prometheus = Self::start(&[], flags);
        prometheus.stop();
        let [file, data] = ["history", "data"].map(|name| prometheus.folder.path().join(name));
        std::fs::write(&file, format!("{lines}# EOF\n")).unwrap();
        let filled =
            Command::new("promtool").args(["tsdb", "create-blocks-from", "openmetrics"]).args([file, data]).output();
        assert!(filled.as_ref().unwrap().status.success(), "{filled:?}");
        prometheus.resume();
        let url = format!("{}/-/ready", prometheus.url());
        eventually(async || http().get(&url).send().await?.error_for_status()).await;
        prometheus
    }

    pub fn scraping(site: &Site) -> Self {
        Self::start(&[(site, json!({}))], &[])
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn resume(&mut self) {
        self.process = Some(Process::start(&mut self.command));
    }
}
