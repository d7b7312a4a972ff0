//! Which host a name belongs to, and whether a connection may speak for it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::certificates::is_host_name;
use super::groups::is_post_quantum;
use super::trust::Authorities;
use super::{ClientCertificate, Handshake};
use crate::{Policy, SetupError, clock};

/// A server's hosts as they were configured at one moment.
#[derive(Clone, Debug)]
pub struct Hosts {
    pub(super) names: Arc<Names>,
    pub(super) demands: Arc<[Demands]>,
}

#[derive(Debug)]
pub(super) struct Names {
    indices: HashMap<String, usize>,
    /// A client that was given an IP address sends no name.
    nameless: Option<usize>,
}

/// What a host asks of a handshake.
#[derive(Debug)]
pub(super) struct Demands {
    pub(super) policy: Policy,
    pub(super) needs_certificate: bool,
    pub(super) client_trust: Authorities,
}

impl Hosts {
    /// The position, in the order of configuration, of the host that a client gets for `name`.
    pub fn find(&self, name: Option<&str>) -> Option<usize> {
        self.names.find(name)
    }

    /// The host that answers a request for `name`, on a connection that had this handshake.
    ///
    /// It is `None`, and HTTP's answer is 421, if the handshake was with another host, or falls
    /// short of what the host demands by now. Otherwise a client could reach a strict host through
    /// a lenient one.
    pub fn for_request(&self, handshake: &Handshake, name: Option<&str>) -> Option<usize> {
        let index = self.find(handshake.server_name.as_deref())?;
        let is_same = name.is_none() || self.find(name) == Some(index);
        (is_same && self.demands[index].are_met_by(handshake)).then_some(index)
    }
}

impl Demands {
    fn are_met_by(&self, handshake: &Handshake) -> bool {
        let is_strong_enough = match self.policy {
            Policy::Off | Policy::Prefer => true,
            Policy::RequirePq => handshake.hqrt.is_some() || is_post_quantum(handshake.group),
            Policy::Require => handshake.hqrt.is_some(),
        };
        // A connection can outlast the certificate, and the trust in its issuer.
        let still_holds = |certificate: &ClientCertificate| {
            certificate.verified_under.is_subset(&self.client_trust)
                && clock::wall() <= certificate.expires
        };
        is_strong_enough
            && handshake.client_certificate.as_deref().map_or(!self.needs_certificate, still_holds)
    }
}

impl Names {
    pub(super) fn new<'a>(hosts: impl Iterator<Item = &'a [String]>) -> Result<Self, SetupError> {
        let (mut indices, mut nameless) = (HashMap::new(), None);
        for (index, names) in hosts.enumerate() {
            if names.is_empty() {
                return Err(SetupError::Setting("a host needs at least one name".into()));
            }
            for given in names {
                let name = normalised(given);
                if name != "*" && !is_host_name(&name) {
                    return Err(SetupError::Setting(format!(
                        "{given:?} is not a host name, a wildcard such as *.example.com, or *; leave \
                         out any scheme and port, and write international names as xn--"
                    )));
                }
                nameless = nameless.or(name.parse::<IpAddr>().is_ok().then_some(index));
                if indices.insert(name, index).is_some_and(|other| other != index) {
                    return Err(SetupError::Setting(format!("two hosts have the name {given:?}")));
                }
            }
        }
        if indices.is_empty() {
            return Err(SetupError::Setting("a server needs at least one host".into()));
        }
        Ok(Self { nameless: nameless.or(indices.get("*").copied()), indices })
    }

    pub(super) fn find(&self, name: Option<&str>) -> Option<usize> {
        let Some(name) = name.map(normalised) else { return self.nameless };
        let wildcard = || self.indices.get(&format!("*.{}", name.split_once('.')?.1));
        self.indices.get(&name).or_else(wildcard).or_else(|| self.indices.get("*")).copied()
    }

    pub(super) fn is_one_for_all(&self) -> bool {
        self.indices.contains_key("*") && self.indices.values().all(|index| *index == 0)
    }
}

fn normalised(name: &str) -> String {
    let name = canonical_host(name);
    name.parse::<IpAddr>().map_or(name, |ip| ip.to_string())
}

/// As certificates and the ticket cache have it.
pub(crate) fn canonical_host(host: &str) -> String {
    host.trim_start_matches('[').trim_end_matches([']', '.']).to_ascii_lowercase()
}
