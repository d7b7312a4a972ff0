//! The real `hqrt serve`, on loopback, in a process of its own.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::Context;
use quic_hqrt::Certificates;
use tempfile::TempDir;

use crate::scheme::{HOST, SMALL};

pub(crate) struct Served {
    process: Child,
    pub(crate) address: SocketAddr,
    pub(crate) certificates: Certificates,
    pub(crate) folder: TempDir,
}

impl Served {
    /// It serves the page that [`visit`](crate::scheme::visit) asks for with [`SMALL`].
    pub(crate) fn start(flags: &[&str]) -> anyhow::Result<Self> {
        let (folder, certificates) = (TempDir::new()?, Certificates::request([HOST]).issue()?);
        certificates.write_to(folder.path())?;
        std::fs::write(folder.path().join(SMALL.to_string()), [b'x'; SMALL])?;
        let program = find_program("HQRT", "hqrt")?;
        let mut process = Command::new(&program)
            .args(["serve", "--listen", "127.0.0.1:0", "--state-dir", "state"])
            .args(["--cert", "cert.pem", "--key", "key.pem"])
            .args(if flags.contains(&"--proxy") { &[][..] } else { &["--root", "."] })
            .args(flags)
            .current_dir(folder.path())
            .env_remove("QLOGDIR")
            .env_remove("SSLKEYLOGFILE")
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let stderr = BufReader::new(process.stderr.take().context("no standard error")?);
        let address = stderr.lines().map_while(Result::ok).find_map(|line| {
            line.strip_prefix("Serving ")?.split_once("https://")?.1.split_once('/')?.0.parse().ok()
        });
        let address = address.context("hqrt serve did not start")?;
        Ok(Self { process, address, certificates, folder })
    }

    pub(crate) fn process_id(&self) -> String {
        self.process.id().to_string()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// From its variable, or else beside this program, or else on the PATH.
pub(crate) fn find_program(variable: &str, name: &str) -> anyhow::Result<PathBuf> {
    if let Some(named) = std::env::var_os(variable).filter(|named| !named.is_empty()) {
        return std::fs::canonicalize(&named)
            .with_context(|| format!("{variable} is {}", named.display()));
    }
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&folders).map(|folder| folder.join(name));
    let mut places = [std::env::current_exe()?.with_file_name(name)].into_iter().chain(on_path);
    places.find(|place| place.is_file()).with_context(|| {
        format!("cannot find {name}; `make bench` provides it, or set {variable} to its path")
    })
}
