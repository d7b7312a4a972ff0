//! Verifies a peer's certificate. libcrypto takes the first issuer of the right name, even one that
//! has expired, so the chain is chosen here and libcrypto then checks it.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::LazyLock;

use boring::error::ErrorStack;
use boring::ex_data::Index;
use boring::ssl::Ssl;
use boring::stack::Stack;
use boring::x509::{
    X509, X509Ref, X509StoreContext, X509StoreContextRef, X509VerifyError, X509VerifyResult,
};
use boringssl_patches::{CertificateExt, VerifyExt};

use super::identity::{expiry, system_time};
use super::names::CertificateNames;
use crate::clock;

/// How many issuers one search may try. A real chain takes a handful.
const MAX_TRIES: usize = 32;

/// On a client's connection: the name or address that the server's certificate must be for.
pub(super) static EXPECTED_HOST: LazyLock<Index<Ssl, String>> =
    LazyLock::new(|| Ssl::new_ex_index().expect("fails only when memory runs out"));

/// libssl's callback, in both roles.
pub(super) fn verify(context: &mut X509StoreContextRef) -> bool {
    let verdict = verify_chain(context).unwrap_or(Err(X509VerifyError::UNSPECIFIED));
    context.set_error(verdict);
    verdict.is_ok()
}

fn verify_chain(context: &mut X509StoreContextRef) -> Option<X509VerifyResult> {
    let ssl = context.ex_data(X509StoreContext::ssl_idx().ok()?)?;
    let host = if ssl.is_server() { None } else { Some(ssl.ex_data(*EXPECTED_HOST)?.clone()) };
    let leaf = context.cert()?.to_owned();
    let sent: Vec<_> = context.untrusted()?.iter().skip(1).map(X509Ref::to_owned).collect();

    // A chain that has expired still makes for the better error.
    let found = [true, false].into_iter().find_map(|is_strict| {
        let for_server = host.is_some();
        Search { context, sent: &sent, for_server, is_strict, tries: MAX_TRIES }.start(&leaf)
    });
    let (intermediates, anchor) = found.map_or((sent, None), |(path, anchor)| (path, Some(anchor)));
    context.verify_param_mut().set_time(clock::posix_seconds().try_into().ok()?);
    if !context.verify_with(&*stack(intermediates).ok()?, &*stack(anchor).ok()?).ok()? {
        return context.verify_result().err().map(Err);
    }

    let chain: Vec<_> = context.chain()?.iter().collect();
    let issued = match chain[..] {
        [_, ref intermediates @ .., anchor] => {
            check_anchor(anchor, intermediates.iter().copied(), host.is_some())
        }
        _ => Ok(()),
    };
    Some(issued.and_then(|()| host.map_or(Ok(()), |host| check_name(&leaf, &chain, &host))))
}

/// libcrypto holds only the peer's certificates to their extensions. A certificate that is trusted
/// as one server's or one client's could then issue any other.
fn check_anchor<'a>(
    anchor: &X509Ref,
    intermediates: impl Iterator<Item = &'a X509Ref>,
    for_server: bool,
) -> X509VerifyResult {
    // RFC 5280 §4.2.1.9.
    let is_self_issued = |certificate: &X509Ref| {
        certificate.subject_name().try_cmp(certificate.issuer_name()).is_ok_and(|by| by.is_eq())
    };
    let depth = intermediates.filter(|certificate| !is_self_issued(certificate)).count();
    if !anchor.may_issue() {
        Err(X509VerifyError::INVALID_CA)
    } else if anchor.path_length().is_some_and(|max| depth > max) {
        Err(X509VerifyError::PATH_LENGTH_EXCEEDED)
    } else if !anchor.allows_tls(for_server) {
        Err(X509VerifyError::INVALID_PURPOSE)
    } else {
        Ok(())
    }
}

fn check_name(leaf: &X509Ref, chain: &[&X509Ref], host: &str) -> X509VerifyResult {
    let names = match chain.iter().skip(1).any(|issuer| issuer.has_name_constraints()) {
        true => CertificateNames::constrained(leaf),
        false => CertificateNames::of(leaf),
    };
    match (names.cover(host), host.parse::<IpAddr>()) {
        (true, _) => Ok(()),
        (false, Ok(_)) => Err(X509VerifyError::IP_ADDRESS_MISMATCH),
        (false, Err(_)) => Err(X509VerifyError::HOSTNAME_MISMATCH),
    }
}

/// Builds a path from a leaf to the nearest trusted certificate.
struct Search<'a> {
    context: &'a mut X509StoreContextRef,
    sent: &'a [X509],
    for_server: bool,
    /// Whether to pass over certificates that are out of date, and anchors that may not issue.
    is_strict: bool,
    tries: usize,
}

impl Search<'_> {
    /// The intermediates, and the anchor.
    fn start(mut self, leaf: &X509) -> Option<(Vec<X509>, X509)> {
        let der = leaf.to_der().ok()?;
        let mut same_subject = self.context.trusted_named(leaf.subject_name()).into_iter();
        if let Some(itself) = same_subject.find(|other| other.to_der().is_ok_and(|its| its == der))
        {
            return Some((Vec::new(), itself));
        }
        let mut path = Vec::new();
        let anchor = self.extend(leaf, &mut path)?;
        Some((path.into_iter().map(|index| self.sent[index].clone()).collect(), anchor))
    }

    /// `path` has the indices in `sent` of the intermediates so far, of which `subject` is the last.
    fn extend(&mut self, subject: &X509, path: &mut Vec<usize>) -> Option<X509> {
        let issuers = self.issuers_of(subject, path);
        // Authorities may share a name, and then only the signature tells them apart.
        let is_ambiguous = issuers.windows(2).any(|pair| !have_same_key(&pair[0].1, &pair[1].1));
        for (index, issuer) in issuers {
            self.tries = self.tries.checked_sub(1)?;
            if is_ambiguous
                && !issuer.public_key().and_then(|key| subject.verify(&key)).unwrap_or(false)
            {
                continue;
            }
            let Some(index) = index else {
                let below = path.iter().map(|index| &*self.sent[*index]);
                if self.is_strict && check_anchor(&issuer, below, self.for_server).is_err() {
                    continue;
                }
                return Some(issuer);
            };
            path.push(index);
            if let Some(anchor) = self.extend(&issuer, path) {
                return Some(anchor);
            }
            path.pop();
        }
        None
    }

    /// The trusted ones come first and have no index. Among equals, the later expiry comes first.
    fn issuers_of(&mut self, subject: &X509, path: &[usize]) -> Vec<(Option<usize>, X509)> {
        let trusted = self.context.trusted_named(subject.issuer_name());
        // A root that the peer sent leads nowhere.
        let sent = (self.sent.iter().enumerate())
            .filter(|(index, issuer)| !path.contains(index) && issuer.issued(issuer).is_err())
            .map(|(index, issuer)| (Some(index), issuer.clone()));
        let now = clock::wall();
        let is_current =
            |issuer: &X509| (system_time(issuer.not_before())..expiry(issuer)).contains(&now);
        let mut issuers: Vec<_> = (trusted.into_iter().map(|issuer| (None, issuer)).chain(sent))
            .filter(|(_, issuer)| issuer.issued(subject).is_ok())
            .filter(|(_, issuer)| !self.is_strict || is_current(issuer))
            .collect();
        issuers.sort_by_cached_key(|(index, issuer)| (index.is_some(), Reverse(expiry(issuer))));
        issuers
    }
}

fn have_same_key(one: &X509, other: &X509) -> bool {
    matches!((one.public_key(), other.public_key()), (Ok(one), Ok(other)) if one.public_eq(&other))
}

fn stack(certificates: impl IntoIterator<Item = X509>) -> Result<Stack<X509>, ErrorStack> {
    let mut stack = Stack::new()?;
    certificates.into_iter().try_for_each(|certificate| stack.push(certificate))?;
    Ok(stack)
}
