//! Static files. Dotfiles, the server's own secrets and all that is outside the root stay hidden.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use percent_encoding::percent_decode_str;
use quic_hqrt::http3::RequestContext;
use tower_http::services::ServeDir;

/// Fewer trips to the blocking threads than tower-http's 64 KiB, at the price of memory per download.
const READ_SIZE: usize = 128 << 10;

pub(super) struct Site {
    root: PathBuf,
    hidden: Vec<PathBuf>,
}

impl Site {
    pub(super) fn new(root: &Path) -> anyhow::Result<Self> {
        let real =
            root.canonicalize().with_context(|| format!("cannot serve {}", root.display()))?;
        ensure!(real.is_dir(), "cannot serve {}: --root must be a folder", root.display());
        Ok(Self { root: real, hidden: Vec::new() })
    }

    /// Keeps a file, or all in a folder, from being served even though it is under the root.
    pub(super) fn hide(&mut self, path: &Path) {
        match path.canonicalize() {
            // The root is inside the state directory, whose secrets are all at its top.
            Ok(folder) if self.root.starts_with(&folder) => {
                self.hidden.extend(
                    ["ticket-keys.json", "node.json", "key.pem"].map(|name| folder.join(name)),
                );
            }
            real => self.hidden.extend(real),
        }
    }

    pub(super) fn into_router(self) -> Router {
        let files = ServeDir::new(&self.root).with_buf_chunk_size(READ_SIZE);
        Router::new().fallback_service(files).layer(from_fn_with_state(Arc::new(self), guard))
    }

    fn may_serve(&self, url_path: &str) -> bool {
        let Ok(decoded) = percent_decode_str(url_path).decode_utf8() else { return false };
        let relative = Path::new(decoded.trim_start_matches('/'));
        let mut file = self.root.join(relative);
        if file.is_dir() && url_path.ends_with('/') {
            file.push("index.html");
        }
        is_public(relative)
            && file.canonicalize().is_ok_and(|real| {
                // Opening a pipe or a device could block for ever.
                (real.is_file() || real.is_dir())
                    && real.strip_prefix(&self.root).is_ok_and(is_public)
                    && !self.hidden.iter().any(|hidden| real.starts_with(hidden))
            })
    }
}

/// RFC 8615 reserves `.well-known` for what is meant to be found.
fn is_public(relative: &Path) -> bool {
    relative.components().all(|part| {
        matches!(part, Component::Normal(name) if name == ".well-known" || !name.as_encoded_bytes().starts_with(b"."))
    })
}

async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let context = request.extensions().get::<RequestContext>().cloned();
    // `//host` would turn the redirect that adds a slash into one to another site.
    let response = if !path.starts_with("//") && site.may_serve(&path) {
        next.run(request).await
    } else {
        (StatusCode::NOT_FOUND, "Not found\n").into_response()
    };
    if let Some(RequestContext { remote_address, is_early, .. }) = context {
        let (status, when) = (response.status().as_u16(), if is_early { " (early)" } else { "" });
        tracing::debug!("{remote_address} {method} {path} {status}{when}");
    }
    response
}
