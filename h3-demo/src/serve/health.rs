//! Which of the server's long-running tasks have died.

use std::future::Future;
use std::sync::{Mutex, PoisonError};

use tokio::task::{AbortHandle, JoinHandle};

#[derive(Default)]
pub(super) struct Tasks(Mutex<Vec<(&'static str, AbortHandle)>>);

impl Tasks {
    /// `task` should run until the server drains.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        name: &'static str,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let task = tokio::spawn(task);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push((name, task.abort_handle()));
        task
    }

    pub(super) fn dead(&self) -> Vec<&'static str> {
        let tasks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tasks.iter().filter(|(_, task)| task.is_finished()).map(|(name, _)| *name).collect()
    }
}

/// The status and the JSON of `/healthz`.
pub(super) fn report(
    is_draining: bool,
    dead: &[&str],
    store_is_up: Option<bool>,
) -> (http::StatusCode, serde_json::Value) {
    // A store that is down costs only early data, which is no reason to take a node out.
    let store = store_is_up.map_or("local", |is_up| if is_up { "up" } else { "down" });
    let unavailable = http::StatusCode::SERVICE_UNAVAILABLE;
    match (is_draining, dead) {
        (true, _) => {
            (unavailable, serde_json::json!({ "status": "draining", "replay_store": store }))
        }
        (false, []) => {
            (http::StatusCode::OK, serde_json::json!({ "status": "ok", "replay_store": store }))
        }
        (false, _) => (
            unavailable,
            serde_json::json!({ "status": "failed", "replay_store": store, "dead": dead }),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_has_panicked_fails_the_health_check() {
        let tasks = Tasks::default();
        tasks.spawn("metrics", std::future::pending::<()>());
        assert_eq!(report(false, &tasks.dead(), None).0, 200);
        tasks.spawn("tcp", async { panic!("on purpose") }).await.unwrap_err();
        let (status, json) = report(false, &tasks.dead(), None);
        assert_eq!((status.as_u16(), &json["dead"]), (503, &serde_json::json!(["tcp"])));
    }
}
