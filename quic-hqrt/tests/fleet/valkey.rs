//! A real server, which each test starts for itself.

use std::ffi::OsString;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::harness::*;

pub(crate) const KEY: &str = "hqrt:replay:v1";

static PROGRAM: LazyLock<OsString> = LazyLock::new(|| {
    let names = match std::env::var_os("VALKEY").filter(|name| !name.is_empty()) {
        Some(name) => vec![name],
        None => vec!["valkey-server".into(), "redis-server".into()],
    };
    let runs = |name: &OsString| Command::new(name).arg("--version").output().is_ok();
    let advice = "install valkey-server or redis-server, or name one in $VALKEY";
    names.into_iter().find(runs).unwrap_or_else(|| panic!("there is no store to test: {advice}"))
});

pub(crate) struct Valkey {
    pub(crate) port: u16,
    process: Option<Child>,
    folder: TempDir,
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Valkey {
    pub(crate) async fn start() -> Self {
        Self::with(&[]).await
    }

    pub(crate) async fn with(flags: &[&str]) -> Self {
        let mut server = Self::stopped();
        server.run(flags).await;
        server
    }

    pub(crate) fn stopped() -> Self {
        Self { port: free_port(), process: None, folder: tempfile::tempdir().unwrap() }
    }

    /// Loads the snapshot, if `SAVE` has made one.
    pub(crate) async fn run(&mut self, flags: &[&str]) {
        let log = self.folder.path().join("log");
        let mut command = Command::new(&*PROGRAM);
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""]);
        command.args(["--repl-diskless-sync-delay", "0"]).args(flags).current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(std::fs::File::create(&log).unwrap());
        let process = self.process.insert(command.spawn().unwrap());
        until("the store has started", || {
            let log = std::fs::read_to_string(&log).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "the store has ended:\n{log}");
            log.contains("Ready to accept") && TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        })
        .await;
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// A node's connection, which is up.
    pub(crate) async fn store(&self) -> Arc<RedisReplayStore> {
        connected(RedisReplayStore::new(&self.url(), &Trust::system()).unwrap()).await
    }

    pub(crate) fn try_ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub(crate) fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_ask(command).unwrap()
    }

    pub(crate) fn tell(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    pub(crate) fn hellos(&self) -> usize {
        self.ask(&format!("ZCOUNT {KEY} 0 +inf"))
    }

    pub(crate) async fn follow(&self, primary: &Self) {
        self.tell(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
        let has_copied = || {
            let info = self.try_ask::<String>("INFO replication");
            info.is_ok_and(|info| info.contains("master_link_status:up"))
        };
        until("the replica has its copy", has_copied).await;
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        self.kill();
    }
}
