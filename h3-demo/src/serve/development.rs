//! The certificate that a server makes for itself when it is given none.

use std::fs::DirBuilder;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use quic_hqrt::{Certificates, Identity};

/// Certificates last a year, and are replaced in good time.
const RENEW_BEFORE: Duration = Duration::from_secs(65 * 24 * 3600);

const USUAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The identity for `listen`, which is kept between runs, and the path of its CA. While the state
/// directory cannot be written, the one in it serves on, or else one that has no CA file.
pub(super) fn identity(
    state_dir: &Path,
    listen: IpAddr,
) -> anyhow::Result<(Identity, Option<PathBuf>)> {
    /// So that hosts and reloads share one.
    static UNSAVED: OnceLock<Identity> = OnceLock::new();

    let mut folder = state_dir.to_owned();
    folder.extend(own_name(listen));
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| folder.join(name));

    let kept = Identity::from_pem_files(cert, key).ok().filter(|_| ca.exists());
    let lasts = |identity: &Identity, time| identity.expires() > SystemTime::now() + time;
    if let Some(identity) = kept.clone().filter(|identity| lasts(identity, RENEW_BEFORE)) {
        return Ok((identity, Some(ca)));
    }
    let issued = issue(listen)?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    let created = created.with_context(|| format!("cannot create {}", folder.display()));
    let (identity, saved) =
        (issued.identity()?, created.and_then(|()| Ok(issued.write_to(folder)?)));
    let Err(error) = saved else { return Ok((identity, Some(ca))) };
    if let Some(identity) = kept.filter(|identity| lasts(identity, Duration::ZERO)) {
        tracing::warn!("{error:#}; the development certificate is not renewed");
        return Ok((identity, Some(ca)));
    }
    tracing::warn!("{error:#}; the development certificate has no CA file for clients to trust");
    Ok((UNSAVED.get_or_init(|| identity).clone(), None))
}

/// An address at which this machine reaches a server that listens on `address`.
pub(super) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

/// Stands in for [`identity`] when nothing may be written.
pub(super) fn throwaway(listen: IpAddr) -> anyhow::Result<Identity> {
    Ok(issue(listen)?.identity()?)
}

fn issue(listen: IpAddr) -> anyhow::Result<Certificates> {
    let names = USUAL_NAMES.map(String::from).into_iter().chain(own_name(listen));
    Ok(Certificates::request(names).issue()?)
}

fn own_name(listen: IpAddr) -> Option<String> {
    let name = listen.to_string();
    (!listen.is_unspecified() && !USUAL_NAMES.contains(&name.as_str())).then_some(name)
}
