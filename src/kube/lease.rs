//! A Lease chooses the one replica that writes reports, Events and annotations. No answer depends on it.
//!
//! It moves to the replica that KEDA calls, since that one knows best what KEDA was told. Two replicas may both take
//! themselves for the writer for a few seconds, so every write still names the version that it replaces.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::api::{client::Api, failure::Failure};
use crate::{
    model::scaled_object::ObjectName,
    runtime::{error_log::ErrorLog, supervisor},
};

const PERIOD: Duration = Duration::from_secs(5);
/// One renewal may fail.
const DURATION: Duration = Duration::from_secs(15);
const RELEASE_TIME: Duration = Duration::from_secs(2);
/// It is `true` while KEDA calls the holder.
const CALLED: &str = "gpu-scaler.dev/called-by-keda";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Writer,
    Standby,
    /// There is no Lease, or no right to it. Each replica then writes about what KEDA asks it.
    Unelected,
}

pub struct Lease {
    api: Api,
    name: ObjectName,
    identity: String,
    is_called: Box<dyn Fn() -> bool + Send + Sync>,
    /// With when the round that gave it began.
    role: Mutex<(Role, Instant)>,
    /// It is locked for a whole round.
    election: tokio::sync::Mutex<Election>,
}

struct Election {
    /// The Lease's version, and since when it has had it. No other replica's clock is relied on.
    seen: (Value, Instant),
    is_released: bool,
    error_log: ErrorLog,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Compete,
    Seize,
    Release,
}

impl Lease {
    /// `is_called` says whether KEDA has called this replica lately.
    pub fn new(api: Api, name: ObjectName, is_called: impl Fn() -> bool + Send + Sync + 'static) -> Arc<Self> {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "gpu-scaler".into());
        let error_log = ErrorLog::about(format!("keeping the Lease {name}"));
        Arc::new(Self {
            api,
            name,
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            is_called: Box::new(is_called),
            role: Mutex::new((Role::Standby, Instant::now())),
            election: Election { seen: (Value::Null, Instant::now()), is_released: false, error_log }.into(),
        })
    }

    /// Competes for it in the background, once this replica is warm or KEDA calls it.
    pub fn start(self: Arc<Self>, is_warm: impl Fn() -> bool + Send + Sync + 'static) {
        supervisor::spawn_essential("keeps the Lease", async move {
            while !is_warm() && !(self.is_called)() {
                sleep(PERIOD / 20).await;
            }
            self.compete().await;
        });
    }

    pub async fn compete(self: Arc<Self>) {
        loop {
            self.round(Intent::Compete).await;
            sleep(PERIOD).await;
        }
    }

    pub fn role(&self) -> Role {
        match *self.role.lock() {
            (Role::Writer, renewed) if renewed.elapsed() > DURATION => Role::Standby,
            (role, _) => role,
        }
    }

    /// Takes it from its holder, for a write that only this replica knows to be due.
    pub async fn seize(&self) {
        if self.role() == Role::Standby {
            self.round(Intent::Seize).await;
        }
    }

    /// For good, so that another replica need not wait for it to expire.
    pub async fn release(&self) {
        let _ = timeout(RELEASE_TIME, self.round(Intent::Release)).await;
    }

    async fn round(&self, intent: Intent) {
        let mut election = self.election.lock().await;
        let (before, began) = (self.role(), Instant::now());
        if election.is_released {
            return;
        }
        election.is_released = intent == Intent::Release;
        let (role, problem) = match self.update(intent, &mut election).await {
            Ok(role) => (role, None),
            // Another replica was quicker to write it, or to create it.
            Err(Failure { code: Some(409 | 422), .. }) => (Role::Standby, None),
            Err(failure @ Failure { code: Some(400 | 403 | 404), .. }) => {
                (Role::Unelected, Some(format!("{failure}. Until then, each replica writes about what KEDA asks it")))
            }
            Err(failure) if self.role.lock().1.elapsed() <= DURATION => {
                return election.error_log.note(Some(&failure.to_string()));
            }
            // Only the Lease may be out of order, as under a webhook that fails. Every write names its version.
            Err(failure) => (Role::Unelected, Some(failure.to_string())),
        };
        election.error_log.note(problem.as_deref());
        *self.role.lock() = (role, began);
        if (before == Role::Writer) != (role == Role::Writer) {
            info!(
                "this replica {} the Lease {}",
                if role == Role::Writer { "holds" } else { "no longer holds" },
                self.name
            );
        }
    }

    async fn update(&self, intent: Intent, election: &mut Election) -> Result<Role, Failure> {
        let ObjectName { namespace, name } = &self.name;
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let mut lease = match self.api.get(&path).await {
            Err(Failure { code: Some(404), .. }) => {
                json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}})
            }
            other => other?,
        };
        if election.seen.0 != lease["metadata"]["resourceVersion"] {
            election.seen = (lease["metadata"]["resourceVersion"].clone(), Instant::now());
        }
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let (is_ours, is_called) = (holder == self.identity, (self.is_called)());
        let is_free = holder.is_empty() || election.seen.1.elapsed() >= DURATION;
        let may_take = match intent {
            Intent::Compete => is_free || is_called && lease["metadata"]["annotations"][CALLED] != "true",
            Intent::Seize => true,
            Intent::Release => false,
        };
        if !is_ours && !may_take {
            return Ok(Role::Standby);
        }

        let (holder, role) =
            if intent == Intent::Release { ("", Role::Standby) } else { (&*self.identity, Role::Writer) };
        let now = format!("{:.6}", Timestamp::now());
        lease["metadata"]["annotations"][CALLED] = is_called.to_string().into();
        lease["spec"] = json!({"holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now});
        // Unlike a POST, a PUT that creates it can be allowed for this one name.
        self.api.replace(&path, &lease).await.map(|()| role)
    }
}
