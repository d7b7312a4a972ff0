//! The sizes of the TLS messages in real first and resumed connections.

use boringssl_patches::record_messages;
use quic_hqrt::TicketCache;

use crate::lab::cell::Cell;
use crate::lab::scheme::Scheme;
use crate::lab::trials;
use crate::table::{Table, optional};

const CLIENT_HELLO: u8 = 1;
const SCHEMES: [Scheme; 5] = [
    Scheme::ClassicalEarly,
    Scheme::MlkemEarly,
    Scheme::HqrtEarly,
    Scheme::PqcFull,
    Scheme::HybridFull,
];

/// Table 11's figures, in the order of `SCHEMES`.
type Paper = [Option<u32>; 5];

const fn paper(classical: u32, hqrt: u32, hybrid: u32) -> Paper {
    [Some(classical), None, Some(hqrt), None, Some(hybrid)]
}

/// A name, 0 for the first connection or 1 for the resumed one, and a message type, or none for their sum.
const ROWS: [(&str, usize, Option<u8>, Paper); 11] = [
    ("ClientHello", 0, Some(CLIENT_HELLO), paper(384, 1568, 384)),
    ("ServerHello", 0, Some(2), [None; 5]),
    ("EncryptedExtensions", 0, Some(8), paper(80, 2352, 80)),
    ("CompressedCertificate", 0, Some(25), [None; 5]),
    ("CertificateVerify", 0, Some(15), paper(72, 72, 2492)),
    ("NewSessionTicket", 0, Some(4), paper(250, 1338, 250)),
    ("All of the first connection", 0, None, paper(786, 5330, 2956)),
    ("ClientHello, resumed", 1, Some(CLIENT_HELLO), paper(350, 354, 350)),
    ("ServerHello, resumed", 1, Some(2), [None; 5]),
    ("NewSessionTicket, resumed", 1, Some(4), [None; 5]),
    ("All of the resumed connection", 1, None, [None; 5]),
];

pub(super) fn measure() -> anyhow::Result<Table> {
    let record = |scheme| {
        let connect_twice =
            || trials::chains(&Cell::plain(scheme, 0.0), TicketCache::in_memory, 1, 1);
        let (connections, messages) = trials::on_its_own_thread(|| record_messages(connect_twice));
        connections.map(|_| messages)
    };
    let recorded = SCHEMES.into_iter().map(record).collect::<anyhow::Result<Vec<_>>>()?;
    let mut table = Table::new(
        "Message sizes",
        "Bytes of TLS over QUIC, and the paper's Table 11. The paper's totals leave out \
         ServerHello, Certificate, Finished and the second ticket, and its hybrid-full has no ML-KEM.",
        ["Message".into()].into_iter().chain(SCHEMES.map(|scheme| scheme.to_string())),
    );
    for (name, connection, kind, paper) in ROWS {
        let cells = recorded.iter().map(|messages| {
            let mut connections = messages.chunk_by(|_, next| next.0 != CLIENT_HELLO);
            let sent = connections.nth(connection).unwrap_or_default().iter();
            let mut sizes =
                sent.filter(|one| kind.is_none_or(|kind| one.0 == kind)).map(|one| one.1);
            if kind.is_some() { sizes.next().unwrap_or(0) } else { sizes.sum() }.to_string()
        });
        table.add(name, cells);
        if paper.iter().any(Option::is_some) {
            table.add(format!("{name}, in the paper"), paper.map(optional));
        }
    }
    Ok(table)
}
