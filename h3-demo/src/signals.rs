//! The signals that a server handles.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Make it before the server announces itself, so that whoever acts on that can also signal it.
pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    pub(crate) fn new() -> io::Result<Self> {
        // A log that has reached `ulimit -f` then fails as on a full disk.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Completes on SIGINT or SIGTERM.
    pub(crate) async fn stop(&mut self) {
        tokio::select! { _ = self.interrupt.recv() => (), _ = self.terminate.recv() => () }
    }

    /// Like [`stop`](Self::stop), and meanwhile calls `reload` on each SIGHUP and says how it went.
    pub(crate) async fn reload_until_stop(
        &mut self,
        mut reload: impl FnMut() -> anyhow::Result<()>,
    ) {
        loop {
            tokio::select! {
                _ = self.interrupt.recv() => return,
                _ = self.terminate.recv() => return,
                _ = self.hangup.recv() => (),
            }
            match reload() {
                Ok(()) => {
                    crate::terminal::report("Reloaded the configuration, certificates and keys.")
                }
                Err(error) => {
                    tracing::error!(
                        "the reload failed, and the settings stay as they were: {error:#}"
                    )
                }
            }
        }
    }
}
