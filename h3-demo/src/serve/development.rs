//! The certificate that a server makes for itself when it is given none.

use std::fs::DirBuilder;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use quic_hqrt::{Certificates, Identity};

/// Certificates last a year, and are replaced in good time.
const RENEW_AFTER: Duration = Duration::from_secs(300 * 24 * 3600);

const USUAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The identity for `listen`, which is kept between runs, and the path of its CA.
pub(super) fn identity(state_dir: &Path, listen: IpAddr) -> anyhow::Result<(Identity, PathBuf)> {
    let mut folder = state_dir.to_owned();
    folder.extend(own_name(listen));
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| folder.join(name));

    let age = cert
        .metadata()
        .and_then(|file| file.modified())
        .map(|written| written.elapsed().unwrap_or_default());
    if !(ca.exists() && key.exists() && age.is_ok_and(|age| age < RENEW_AFTER)) {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
        issue(listen)?.write_to(&folder)?;
    }
    Ok((Identity::from_pem_files(cert, key)?, ca))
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
