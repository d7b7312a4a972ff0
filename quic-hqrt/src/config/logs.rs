//! Where qlog files and key logs go.

use std::env;
use std::path::PathBuf;

use crate::SetupError;
use crate::qlog::QlogFolder;

/// Where to write what debugging tools read. The default is nowhere.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Logs {
    /// A folder for one `.sqlog` file a connection. Logging pauses while those files hold 2 GiB.
    pub qlog_dir: Option<PathBuf>,
    /// A file to which traffic secrets are appended, in the format that Wireshark reads.
    pub key_log: Option<PathBuf>,
}

impl Logs {
    /// What `QLOGDIR` and `SSLKEYLOGFILE` ask for.
    pub fn from_env() -> Self {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        Self { qlog_dir: path("QLOGDIR"), key_log: path("SSLKEYLOGFILE") }
    }

    pub(crate) fn qlog_folder(&self) -> Result<Option<QlogFolder>, SetupError> {
        let open = |path| QlogFolder::create(path).map_err(SetupError::file(path));
        self.qlog_dir.as_deref().map(open).transpose()
    }
}
