//! A TCP path on loopback that can be cut or stalled.

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

#[derive(Clone, Copy, Debug)]
pub enum Path {
    Open,
    /// Connections are closed.
    Cut,
    /// Bytes wait, and flow again afterwards.
    Stalled,
    /// Connections stay open but never carry anything again, as when a NAT has forgotten them.
    Dead,
}

pub struct Proxy {
    pub address: String,
    state: watch::Sender<Path>,
}

impl Proxy {
    pub async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), state: watch::Sender::new(Path::Open) };
        let (target, state) = (target.to_owned(), proxy.state.subscribe());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, target.clone(), state.clone()));
            }
        });
        proxy
    }

    pub fn set(&self, path: Path) {
        self.state.send_replace(path);
    }
}

async fn relay(mut client: TcpStream, target: String, mut state: watch::Receiver<Path>) -> Option<()> {
    let mut server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let mut copying = std::pin::pin!(copy_bidirectional(&mut client, &mut server));
    loop {
        let path = *state.borrow_and_update();
        match path {
            Path::Cut => return None,
            Path::Dead => std::future::pending().await,
            Path::Stalled => state.changed().await.ok()?,
            Path::Open => tokio::select! {
                _ = &mut copying => return None,
                changed = state.changed() => changed.ok()?,
            },
        }
    }
}
