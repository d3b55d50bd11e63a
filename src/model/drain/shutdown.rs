//! What a pod's spec says about its end. Times are in seconds, as the spec has them.

use std::time::Duration;

use super::servers::Server;

/// Of the container that serves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shutdown {
    /// From its deletion until SIGKILL. The `preStop` hook runs within that time.
    pub grace: u32,
    pub pre_stop: PreStop,
    pub server: Option<&'static Server>,
    /// How long the server goes on after SIGTERM. `None` where it has no limit, or one that the spec does not show.
    pub server_wait: Option<u32>,
    /// `None` where no patch can set that, as within a shell's script.
    pub wait_setting: Option<WaitSetting>,
    /// It runs a known server with no script or config file, so a flag that the spec lacks is not set.
    pub shows_arguments: bool,
    pub container_position: usize,
    pub container_name: Box<str>,
    pub has_lifecycle: bool,
    pub has_readiness_probe: bool,
    /// Equal for equal command lines.
    pub command_hash: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreStop {
    #[default]
    None,
    Sleep(u32),
    /// It may take any time.
    Other,
}

/// An operation of a JSON patch that sets the server's wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitSetting {
    pub operation: &'static str,
    /// Within the container.
    pub path: String,
    /// JSON, in which `SECONDS` stands for the wait.
    pub value: String,
}

impl PreStop {
    /// The least that it takes.
    pub fn seconds(self) -> u32 {
        if let Self::Sleep(seconds) = self { seconds } else { 0 }
    }
}

impl Shutdown {
    /// The most that a request has left once its pod is deleted.
    pub fn drain_time(&self) -> Duration {
        let wait = self.server_wait.filter(|_| self.pre_stop != PreStop::Other);
        let own_limit = wait.map_or(u32::MAX, |wait| wait.saturating_add(self.pre_stop.seconds()));
        Duration::from_secs(own_limit.min(self.grace).into())
    }
}
