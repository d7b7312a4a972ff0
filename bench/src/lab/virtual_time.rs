//! Virtual time to which the CPU time really used is charged.
//!
//! tokio's paused clock stands still while tasks run, and its timers keep to whole milliseconds. So
//! whenever the runtime falls idle, this moves the clock on by the CPU time just used, and then
//! exactly to the next datagram's arrival. Both ends share the one clock, as if they shared a core.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use link_emulator::Network;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::time::{Instant, advance, timeout_at};

use crate::cpu_clock;

/// tokio's own jump to a timer can overshoot by up to this.
const TICK: Duration = Duration::from_millis(1);

/// The clock task's own turn takes less CPU time than this, and is not charged.
const OWN_WORK: Duration = Duration::from_micros(20);

thread_local! {
    /// The thread's CPU time when the clock last moved.
    static CHARGED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// Whether tasks may have run since the clock task last looked.
    static HAS_RUN: Cell<bool> = const { Cell::new(true) };
}

/// The CPU time that the clock does not yet show.
pub(super) fn uncharged() -> Duration {
    cpu_clock::now().saturating_sub(CHARGED.get())
}

/// A runtime for this thread, whose time drives `network`.
pub(super) fn runtime(network: &Network) -> std::io::Result<Runtime> {
    let idle = Arc::new(Notify::new());
    let tell = idle.clone();
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .on_thread_park(move || {
            if HAS_RUN.replace(false) {
                tell.notify_one();
            }
        })
        .on_thread_unpark(|| HAS_RUN.set(true))
        .build()?;
    CHARGED.set(cpu_clock::now());
    network.delay_sends(uncharged);
    runtime.spawn(keep_time(network.clone(), idle));
    Ok(runtime)
}

async fn keep_time(network: Network, idle: Arc<Notify>) {
    let until_idle = || {
        HAS_RUN.set(true);
        idle.notified()
    };
    loop {
        let spent = uncharged();
        CHARGED.set(CHARGED.get() + spent);
        advance(spent).await;
        until_idle().await;
        if uncharged() > OWN_WORK {
            // A timer fell due, and tasks have worked on it.
            continue;
        }
        let (now, arrival) = (Instant::now(), network.deliver_due());
        CHARGED.set(cpu_clock::now());
        HAS_RUN.set(false);
        match arrival {
            // A tick at a time, so that timers get their turn on the way.
            Some(arrival) if arrival <= now + 2 * TICK => {
                advance((arrival - now).min(TICK)).await;
                network.deliver_due();
                until_idle().await;
            }
            Some(arrival) => drop(timeout_at(arrival - 2 * TICK, idle.notified()).await),
            None => idle.notified().await,
        }
    }
}
