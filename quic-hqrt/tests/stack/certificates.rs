//! Certificates: issuing, loading and verifying.

use std::fs;
use std::time::SystemTime;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn every_algorithm_makes_a_chain_that_a_handshake_verifies() {
    for algorithm in Algorithm::ALL {
        let world = World::with_certificates(
            Certificates::request([HOST]).algorithm(*algorithm).intermediates(1).issue().unwrap(),
        );
        world.serve(world.server());
        assert_eq!(world.fetch_small().await.body, pattern(1000), "{algorithm}");
        assert_eq!(world.fetch_small().await.round_trips, 1.0, "{algorithm}");
    }
}

async fn verdict(
    request: CertificateRequest,
    host: &str,
    trust: Option<Trust>,
) -> Result<(), String> {
    let world = World::with_certificates(request.issue().unwrap());
    let _server = world.listen(world.server());
    let config = world
        .client_config()
        .trust(trust.unwrap_or(world.certificates.trust().unwrap()))
        .build()
        .unwrap();
    match Endpoint::client_on(world.network.client_socket())
        .connect(&config, Network::SERVER, host)
        .await
    {
        Ok(_) => Ok(()),
        Err(ConnectionError::Certificate(cause)) => Err(cause),
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_wrong_name_or_untrusted_certificate_fails() {
    let good = || Certificates::request([HOST, "*.w.test", "192.0.2.1"]);
    for host in [HOST, "A.TEST.", "x.w.test", "192.0.2.1"] {
        assert_eq!(verdict(good(), host, None).await, Ok(()), "control");
    }

    let (now, day) = (SystemTime::now(), Duration::from_secs(86_400));
    let other_trust = good().issue().unwrap().trust().unwrap();
    let cases = [
        (good().valid(now - 2 * day, now - day), HOST, None, "certificate has expired"),
        (good().valid(now + day, now + 2 * day), HOST, None, "certificate is not yet valid"),
        (good(), "b.test", None, "Hostname mismatch"),
        (good(), "x.y.w.test", None, "Hostname mismatch"),
        (good(), "192.0.2.2", None, "IP address mismatch"),
        (good(), HOST, Some(other_trust), "unable to get local issuer certificate"),
        (good(), HOST, Some(Trust::system()), "unable to get local issuer certificate"),
    ];
    for (request, host, trust, cause) in cases {
        assert_eq!(verdict(request, host, trust).await, Err(cause.into()));
    }
    assert_eq!(verdict(good(), "b.test", Some(Trust::dangerously_anyone())).await, Ok(()));
}

fn pem_files() -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    Certificates::request([HOST])
        .intermediates(1)
        .issue()
        .unwrap()
        .write_to(folder.path())
        .unwrap();
    ["cert.pem", "key.pem"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap()).into()
}

#[test]
fn pem_loads_as_people_save_it() {
    let (chain, key) = pem_files();
    let forms: [fn(&str) -> Vec<u8>; 7] = [
        |pem| pem.replace('\n', "\r\n").into(),
        |pem| pem.replace('\n', "\r").into(),
        |pem| format!("\u{feff}{pem}").into(),
        |pem| format!("Bag Attributes\n    friendlyName: Zoë\n{pem}\nthe end").into(),
        |pem| pem.lines().map(|line| format!("    {line} \n")).collect::<String>().into(),
        |pem| pem.trim_end().into(),
        |pem| format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for (number, form) in forms.iter().enumerate() {
        Identity::from_pem(&form(&chain), &form(&key))
            .unwrap_or_else(|error| panic!("form {number}: {error}"));
    }
    let (leaf, intermediate) = chain.split_at(chain.rfind("-----BEGIN").unwrap());
    let all_in_one = format!("{key}{intermediate}{leaf}");
    assert!(Identity::from_pem(all_in_one.as_bytes(), all_in_one.as_bytes()).is_ok());
}

#[test]
fn a_file_that_cannot_serve_gets_an_error_that_names_the_cause() {
    let ((chain, key), (_, other_key)) = (pem_files(), pem_files());
    let with_headers = "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n";
    let cases = [
        (&chain[..], &other_key[..], "the private key does not match the certificate"),
        (&key, &key, "the certificate holds no certificate"),
        (&chain, &chain, "the private key holds no private key"),
        (&chain[..chain.len() - 40], &key, "the certificate has a PEM block that is cut off"),
        (&chain, &key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "the private key is encrypted"),
        (&chain, &key.replacen("-\n", with_headers, 1), "the private key is encrypted"),
        ("", &key, "the certificate holds no certificate"),
    ];
    for (chain, key, start) in cases {
        let message = Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
    assert!(
        Certificates::request(["https://a.test"])
            .issue()
            .unwrap_err()
            .to_string()
            .contains("not a host name")
    );
}
