//! Measures a server's CPU time without a process of its own.
//!
//! Server and client have a runtime each, and take turns on one thread over a network in memory. So
//! the thread's CPU clock can be read around the server's turns, and no socket is in the figure.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::cpu_clock;

pub(crate) struct Lockstep {
    pub(crate) server: Runtime,
    pub(crate) client: Runtime,
}

impl Lockstep {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let runtime = || Builder::new_current_thread().enable_time().build();
        Ok(Self { server: runtime()?, client: runtime()? })
    }

    /// Runs `work` as the client, and says how much CPU time the server took meanwhile.
    pub(crate) fn time<T: Send + 'static>(
        &self,
        work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
    ) -> anyhow::Result<(T, Duration)> {
        let work = self.client.spawn(work);
        let mut time = Duration::ZERO;
        while !work.is_finished() {
            take_turn(&self.client);
            let start = cpu_clock::now();
            take_turn(&self.server);
            time += cpu_clock::now() - start;
        }
        Ok((self.client.block_on(work)??, time))
    }
}

/// Runs the tasks that are ready, and those that they wake.
fn take_turn(runtime: &Runtime) {
    runtime.block_on(async {
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
    });
}
