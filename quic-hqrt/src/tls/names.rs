//! Host names, and which of them a certificate is for. The rules are curl's.

use std::collections::HashSet;
use std::net::IpAddr;

use boring::nid::Nid;
use boring::x509::X509Ref;

/// The form in which certificates and the ticket cache have a host name.
pub(crate) fn canonical_host(host: &str) -> String {
    host.trim_start_matches('[').trim_end_matches([']', '.']).to_ascii_lowercase()
}

pub(super) fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    name.parse::<IpAddr>().is_ok()
        || (name.len() <= 253 && name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label))
}

#[derive(Debug, Default)]
pub(super) struct CertificateNames {
    /// In lower case, without a final dot.
    hosts: HashSet<String>,
    addresses: HashSet<IpAddr>,
}

impl CertificateNames {
    /// A certificate that lists no hosts is for its common name.
    pub(super) fn of(certificate: &X509Ref) -> Self {
        let listed = certificate.subject_alt_names();
        let lists_no_hosts =
            listed.iter().flatten().all(|name| name.email().or(name.uri()).is_some());
        let mut names = Self::listed_in(certificate, |host| host.strip_suffix('.').unwrap_or(host));
        let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).last();
        if let Some(entry) = common_name.filter(|_| lists_no_hosts) {
            let name = String::from_utf8_lossy(entry.data().as_slice());
            match name.parse::<IpAddr>() {
                Ok(address) => names.addresses.extend([address]),
                Err(_) => names.add_host(name.strip_suffix('.').unwrap_or(&name)),
            }
        }
        names
    }

    /// Only those that an issuer's name constraints have been applied to.
    pub(super) fn constrained(certificate: &X509Ref) -> Self {
        Self::listed_in(certificate, |host| host)
    }

    fn listed_in(certificate: &X509Ref, normalise: fn(&str) -> &str) -> Self {
        let mut names = Self::default();
        for name in certificate.subject_alt_names().iter().flatten() {
            if let Some(host) = name.dnsname() {
                names.add_host(normalise(host));
            } else if let Some(octets) = name.ipaddress() {
                let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
                names.addresses.extend(v4.or(<[u8; 16]>::try_from(octets).map(IpAddr::from)));
            }
        }
        names
    }

    fn add_host(&mut self, host: &str) {
        // A wildcard is a whole first label, and never stands for all of a top-level domain.
        let fixed = host.strip_prefix("*.").filter(|parent| parent.contains('.')).unwrap_or(host);
        if !fixed.contains('*') {
            self.hosts.insert(host.to_ascii_lowercase());
        }
    }

    pub(super) fn cover(&self, name: &str) -> bool {
        let name = canonical_host(name);
        if let Ok(address) = name.parse::<IpAddr>() {
            return self.addresses.contains(&address);
        }
        let has_wildcard = |(label, parent): (&str, &str)| {
            !label.is_empty() && self.hosts.contains(&format!("*.{parent}"))
        };
        self.hosts.contains(&name) || name.split_once('.').is_some_and(has_wildcard)
    }
}
