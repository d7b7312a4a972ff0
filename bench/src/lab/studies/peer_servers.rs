//! The servers that are compared, each a process with one thread of work, on loopback.

use std::fmt;
use std::fs::File;
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use quic_hqrt::http3::{Client, ClientBuilder};
use quic_hqrt::{Certificates, Policy};
use tempfile::TempDir;

use crate::cpu_clock::CpuClock;
use crate::load::{Crowd, Until};
use crate::scheme::{ANY_PORT, HOST, SMALL};
use crate::served::find_program;

/// The size, and name, of the file for bulk transfers.
pub(super) const LARGE: usize = 50_000_000;
const START_TIME: Duration = Duration::from_secs(20);

const CADDYFILE: &str = "{
    admin off
    auto_https off
    ocsp_stapling off
    persist_config off
    default_bind 127.0.0.1
    servers {
        protocols h1 h3
    }
}
https://:PORT {
    tls cert.pem key.pem
    file_server {
        root files
    }
}
";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Hqrt,
    Quinn,
    Caddy,
    StockQuiche,
}

/// What all the servers serve, and with which certificate.
pub(super) struct Site {
    folder: TempDir,
    certificates: Certificates,
}

pub(super) struct Server {
    pub(super) kind: Kind,
    pub(super) address: SocketAddr,
    process: Child,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Hqrt, Self::Quinn, Self::Caddy, Self::StockQuiche];

    pub(super) fn program(self) -> anyhow::Result<PathBuf> {
        let (variable, name) = match self {
            Self::Hqrt => ("HQRT", "hqrt"),
            Self::Quinn => ("QUINN_SERVER", "quinn-server"),
            Self::Caddy => ("CADDY", "caddy"),
            Self::StockQuiche => ("STOCK_QUICHE", "stock-quiche"),
        };
        find_program(variable, name)
    }

    pub(super) fn version(self) -> anyhow::Result<String> {
        let output = Command::new(self.program()?).arg("--version").output()?.stdout;
        let text = String::from_utf8_lossy(&output);
        Ok(text.split(" h1:").next().unwrap_or_default().trim().into())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Hqrt => "hqrt serve",
            Self::Quinn => "quinn",
            Self::Caddy => "Caddy",
            Self::StockQuiche => "unpatched quiche",
        })
    }
}

impl Site {
    pub(super) fn new() -> anyhow::Result<Self> {
        let (folder, certificates) = (TempDir::new()?, Certificates::request([HOST]).issue()?);
        certificates.write_to(folder.path())?;
        let files = folder.path().join("files");
        std::fs::create_dir(&files)?;
        for size in [SMALL, LARGE] {
            std::fs::write(files.join(size.to_string()), vec![b'x'; size])?;
        }
        Ok(Self { folder, certificates })
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// With `Policy::Off` it is like a browser: a hybrid share in every hello, and no HQRT.
    pub(super) fn client(&self, policy: Policy) -> anyhow::Result<ClientBuilder> {
        Ok(Client::builder().trust(self.certificates.trust()?).policy(policy))
    }

    pub(super) fn crowd(
        &self,
        server: &Server,
        policy: Policy,
        size: usize,
        clients: usize,
    ) -> anyhow::Result<Crowd> {
        let url = format!("https://{HOST}/{size}").parse()?;
        let crowd = Crowd::new(self.client(policy)?, url, server.address, clients);
        Ok(Crowd { server_clock: Some(CpuClock::of_process(server.process.id())?), ..crowd })
    }

    pub(super) fn start(&self, kind: Kind) -> anyhow::Result<Server> {
        let address = UdpSocket::bind(ANY_PORT)?.local_addr()?;
        let (listen, port) = (address.to_string(), address.port().to_string());
        let mut command = Command::new(kind.program()?);
        match kind {
            Kind::Hqrt => command
                .args(["serve", "--listen", &listen, "--state-dir", &format!("state-{port}")])
                .args(["--cert", "cert.pem", "--key", "key.pem", "--root", "files"])
                .args(["--workers", "1", "--no-tcp"]),
            Kind::Quinn | Kind::StockQuiche => command.args(["serve", &listen]),
            Kind::Caddy => {
                std::fs::write(self.folder().join("Caddyfile"), CADDYFILE.replace("PORT", &port))?;
                let homes = ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];
                command
                    .arg("run")
                    .env("GOMAXPROCS", "1")
                    .envs(homes.map(|home| (home, self.folder())))
            }
        };
        let log = self.folder().join(format!("{port}.log"));
        command.current_dir(self.folder()).env_remove("QLOGDIR").env_remove("SSLKEYLOGFILE");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let process = command.spawn().with_context(|| format!("cannot start {kind}"))?;
        let mut server = Server { kind, address, process };

        let start = Instant::now();
        while server.process.try_wait()?.is_none() && start.elapsed() < START_TIME {
            // The port is free until the server has it.
            std::thread::sleep(Duration::from_millis(300));
            if self.crowd(&server, Policy::Off, SMALL, 1)?.run(Until::Visits(1)).is_ok() {
                return Ok(server);
            }
        }
        bail!("{kind} did not start serving: {}", std::fs::read_to_string(log)?.trim())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
