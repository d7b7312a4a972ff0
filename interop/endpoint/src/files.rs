//! The files that a request's path names.

use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, stream};
use tokio::fs::File;
use tokio::io::AsyncReadExt;

const CHUNK_SIZE: usize = 256 << 10;

/// The file under `folder`, which a path cannot leave.
pub(crate) fn under(folder: &Path, path: &str) -> Result<PathBuf> {
    let relative = Path::new(path.trim_start_matches('/'));
    let is_plain = relative.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_plain && relative.file_name().is_some(), "{path:?} is not the path of a file");
    Ok(folder.join(relative))
}

pub(crate) async fn read(
    folder: &Path,
    path: &str,
) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
    let name = under(folder, path)?;
    let metadata =
        tokio::fs::metadata(&name).await.with_context(|| format!("cannot serve {path:?}"))?;
    ensure!(metadata.is_file(), "cannot serve {path:?}: it is not a file");
    let file = File::open(name).await.with_context(|| format!("cannot serve {path:?}"))?;
    let chunk_size = CHUNK_SIZE.min(metadata.len() as usize).max(1);
    Ok(stream::try_unfold(file, move |mut file| async move {
        let mut chunk = BytesMut::with_capacity(chunk_size);
        Ok((file.read_buf(&mut chunk).await? > 0).then(|| (chunk.freeze(), file)))
    }))
}
